// Runs a group's collectives one at a time, in the order in which they were called. A thread of its
// own does so in the background, but a caller that would only wait runs them itself, which saves
// two wake-ups.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "streams.hpp"
#include "work.hpp"

namespace stretto::pytorch {

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  using Body = std::function<void(stretto_comm*)>;

  struct Order {
    c10d::OpType type;
    c10::Device device;
    Tensors results;
    Body body;
    bool is_async;
    Milliseconds timeout;
  };

  class Job : public Work {
   public:
    Job(std::shared_ptr<Queue> queue, Order order)
        : Work(queue->rank_, order.type, std::move(order.results), order.is_async),
          queue_(std::move(queue)),
          stream_(order.device, order.is_async),
          body_(std::move(order.body)),
          timeout_(order.timeout) {}

    bool wait(Milliseconds timeout) override {
      if (timeout == kNoTimeout) queue_->help_until(*this);
      return Work::wait(timeout);
    }

    void abort() override { queue_->abort("its work was aborted"); }

   private:
    friend Queue;
    std::shared_ptr<Queue> queue_;
    StreamOrder stream_;
    Body body_;
    Milliseconds timeout_;
    bool has_started_ = false;
  };

  explicit Queue(int rank) : rank_(rank) {}

  void start(stretto_comm* comm) { comm_ = comm; }
  [[nodiscard]] stretto_comm* comm() const { return comm_; }

  c10::intrusive_ptr<c10d::Work> submit(Order order) {
    const bool is_async = order.is_async;
    auto job = c10::make_intrusive<Job>(shared_from_this(), std::move(order));
    Lock lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, !is_stopping_,
                     "stretto: the process group has been shut down");
    jobs_.push_back(job);
    // A callback on our own thread may wait for this job's future, which nobody else would
    // complete.
    const bool is_callback = std::this_thread::get_id() == thread_.get_id();
    while ((!is_async || is_callback) && !job->has_started_) {
      is_running_ ? changed_.wait(lock) : run_next(lock);
    }
    if (!job->has_started_) {
      if (!thread_.joinable())
        thread_ = std::thread([self = shared_from_this()] { self->serve(); });
      changed_.notify_all();
    }
    return job;
  }

  void abort(const char* reason) {
    const Lock lock(mutex_);
    stretto_abort(comm_, reason);
  }

  /// Ends what has been submitted, by force once `patience` has passed, and leaves the group.
  void stop(Milliseconds patience) {
    Lock lock(mutex_);
    if (std::exchange(is_stopping_, true)) return;
    changed_.notify_all();
    const auto is_idle = [&] { return jobs_.empty() && !is_running_; };
    const bool is_callback = std::this_thread::get_id() == thread_.get_id();
    if (is_callback || !changed_.wait_for(lock, patience, is_idle)) {
      if (!is_idle()) stretto_abort(comm_, "it shut down with work in flight");
      while (!is_idle()) is_running_ ? changed_.wait(lock) : run_next(lock);
    }
    stretto_comm* comm = std::exchange(comm_, nullptr);
    lock.unlock();
    if (thread_.joinable()) is_callback ? thread_.detach() : thread_.join();
    stretto_comm_free(comm);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void serve() {
    Lock lock(mutex_);
    while (!is_stopping_ || !jobs_.empty()) {
      is_running_ || jobs_.empty() ? changed_.wait(lock) : run_next(lock);
    }
  }

  void help_until(const Job& job) {
    Lock lock(mutex_);
    while (!job.has_started_ && !is_running_) run_next(lock);
  }

  void run_next(Lock& lock) {
    c10::intrusive_ptr<Job> job = std::move(jobs_.front());
    jobs_.pop_front();
    job->has_started_ = is_running_ = true;
    lock.unlock();
    std::exception_ptr error;
    try {
      const at::AutoDispatchBelowADInplaceOrView no_autograd;
      if (std::exchange(timeout_, job->timeout_) != job->timeout_) {
        check(stretto_set_timeout(comm_, std::chrono::duration<double>(timeout_).count()));
      }
      job->stream_.run(comm_, job->body_);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    is_running_ = false;
    if (!jobs_.empty() || is_stopping_) changed_.notify_all();
    lock.unlock();
    // Callbacks, and the last reference to a tensor, may take the GIL.
    job->body_ = nullptr;
    job->complete(error);
    job.reset();
    lock.lock();
  }

  int rank_;
  stretto_comm* comm_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<c10::intrusive_ptr<Job>> jobs_;
  bool is_running_ = false;
  bool is_stopping_ = false;
  Milliseconds timeout_{-1};  // that the communicator has
  std::thread thread_;
};

}  // namespace stretto::pytorch
