// Runs a group's collectives one at a time, in the order in which they were called. A thread of its
// own does so in the background, but a caller that would only wait runs them itself, which saves
// two wake-ups.
//
// Waking the thread takes longer than a short call, whose caller usually waits at once. So a short
// job lingers: the thread looks in at every tick while such jobs keep coming, and takes only one
// that has been left for a whole tick. Any other job is due at once.
//
// To run a call that is enqueued on a GPU takes no waiting, so its caller does if the queue is
// empty.
#pragma once

#include <torch/csrc/autograd/graph_task.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "collective.hpp"

namespace stretto::pytorch {

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(int rank) : rank_(rank) {}

  void start(stretto_comm* comm, std::optional<Census> census) {
    runner_.start(comm, std::move(census));
  }
  [[nodiscard]] stretto_comm* comm() const { return runner_.comm(); }
  [[nodiscard]] Gpus& gpus() const { return runner_.gpus(); }

  c10::intrusive_ptr<c10d::Work> submit(Order order) {
    const at::TensorList tensors = order.results.empty() ? order.call.inputs : order.results;
    const c10::Device device = tensors.empty() ? c10::kCPU : tensors.front().device();
    const bool is_async = order.is_async;
    const bool lingers = is_async && device.is_cpu() && is_short(tensors);
    auto job = c10::make_intrusive<Job>(shared_from_this(), std::move(order), device);
    Lock lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, !is_stopping_,
                     "stretto: the process group has been shut down");
    if (holder_ == std::this_thread::get_id()) {  // a callback, in the place that its job kept
      jobs_.push_front(job);
      run_next(lock);
      return job;
    }
    const bool is_quick = job->task().order.is_captured() ||
                          (jobs_.empty() && is_free() && runner_.enqueues(job->task()));
    job->number_ = ++submitted_;
    jobs_.push_back(job);
    // A callback on our own thread may wait for this job's future, which nobody else would
    // complete.
    if (!is_async || is_quick || std::this_thread::get_id() == thread_.get_id()) {
      while (!job->has_started_) is_free() ? run_next(lock) : freed_.wait(lock);
      return job;
    }
    if (!thread_.joinable()) thread_ = std::thread([self = shared_from_this()] { self->serve(); });
    if (lingers) {
      last_lingering_ = job->number_;
      if (!std::exchange(is_ticking_, true)) wake_.notify_one();
    } else {
      make_due(job->number_);
    }
    return job;
  }

  void abort(const char* reason) {
    const Lock lock(mutex_);
    runner_.abort(reason);
  }

  /// Ends what has been submitted, by force once `patience` has passed, and leaves the group.
  void stop(Milliseconds patience) {
    Lock lock(mutex_);
    if (std::exchange(is_stopping_, true)) return;
    last_due_ = submitted_;
    wake_.notify_one();
    const auto is_idle = [&] { return jobs_.empty() && is_free(); };
    const std::thread::id self = std::this_thread::get_id();
    const bool is_own_thread = self == thread_.get_id();
    const bool is_callback = is_own_thread || self == holder_;
    if (is_callback || !freed_.wait_for(lock, patience, is_idle)) {
      if (!is_idle()) runner_.abort("it shut down with work in flight");
      while (!is_idle()) is_free() ? run_next(lock) : freed_.wait(lock);
    }
    stretto_comm* comm = runner_.release();
    wake_.notify_one();
    lock.unlock();
    if (thread_.joinable()) is_own_thread ? thread_.detach() : thread_.join();
    runner_.land();
    stretto_comm_free(comm);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  static constexpr std::int64_t most_lingering_bytes = 64 << 10;
  static constexpr std::chrono::microseconds tick{500};
  static constexpr int most_idle_ticks = 20;

  class Job : public Collective {
   public:
    Job(std::shared_ptr<Queue> queue, Order order, c10::Device device)
        : Collective(queue->rank_, queue->runner_, std::move(order), device),
          queue_(std::move(queue)) {}

    bool wait(Milliseconds timeout) override {
      if (has_run()) return Collective::wait(timeout);
      const Waiting shown(*this);
      queue_->attend_to(*this, timeout == kNoTimeout);
      return Collective::wait(timeout);
    }

    bool isCompleted() override {
      queue_->attend_to(*this, false);
      return Collective::isCompleted();
    }

    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
      queue_->expect_callbacks(*this);
      return Work::getFuture();
    }

    void abort() override { queue_->abort("its work was aborted"); }

   private:
    friend Queue;
    std::shared_ptr<Queue> queue_;
    // The queue's mutex guards these.
    std::uint64_t number_ = 0;
    bool has_started_ = false;
    bool keeps_place_ = false;
  };

  static bool is_short(at::TensorList tensors) {
    std::int64_t bytes = 0;
    for (const at::Tensor& tensor : tensors) bytes += tensor.numel() * tensor.element_size();
    return bytes <= most_lingering_bytes;
  }

  [[nodiscard]] bool is_free() const {
    return holder_ == std::thread::id() || holder_ == std::this_thread::get_id();
  }
  [[nodiscard]] bool has_due_job() const {
    return !jobs_.empty() && jobs_.front()->number_ <= last_due_;
  }

  void make_due(std::uint64_t number) {
    last_due_ = std::max(last_due_, number);
    if (is_free() && has_due_job()) wake_.notify_one();
  }

  void attend_to(const Job& job, bool may_run_it) {
    Lock lock(mutex_);
    while (may_run_it && !job.has_started_ && is_free()) run_next(lock);
    if (!job.has_started_) make_due(job.number_);
  }

  /// A hook of DDP's, such as PowerSGD, may start collectives from a callback while backward goes
  /// on to the next bucket, and ranks would differ in which came first. So a job whose future is
  /// taken at once during backward keeps the queue until its callbacks have run.
  void expect_callbacks(Job& job) {
    const bool is_in_backward = torch::autograd::get_current_graph_task_id() != -1;
    const Lock lock(mutex_);
    job.keeps_place_ |= is_in_backward && job.number_ == submitted_;
    if (!job.has_started_) make_due(job.number_);
  }

  void serve() {
    Lock lock(mutex_);
    std::uint64_t seen = 0;  // `last_lingering_` at the last tick
    int idle_ticks = 0;
    while (!is_stopping_ || !jobs_.empty()) {
      if (is_free() && has_due_job()) {
        run_next(lock);
      } else if (!is_ticking_) {
        wake_.wait(lock);
      } else if (wake_.wait_for(lock, tick) == std::cv_status::timeout) {
        last_due_ = std::max(last_due_, seen);
        idle_ticks = std::exchange(seen, last_lingering_) == last_lingering_ ? idle_ticks + 1 : 0;
        is_ticking_ = idle_ticks < most_idle_ticks;
      }
    }
  }

  void run_next(Lock& lock) {
    c10::intrusive_ptr<Job> job = std::move(jobs_.front());
    jobs_.pop_front();
    job->has_started_ = true;
    const std::thread::id outer_holder = std::exchange(holder_, std::this_thread::get_id());
    lock.unlock();
    auto future = job->end(job->run());
    lock.lock();
    const bool keeps_place = job->keeps_place_;
    if (!keeps_place) hand_back(outer_holder);
    lock.unlock();
    // Callbacks, and the last reference to a tensor, may take the GIL.
    job->let_go_and_announce(future);
    future.reset();
    job.reset();
    lock.lock();
    if (keeps_place) hand_back(outer_holder);
  }

  void hand_back(std::thread::id holder) {
    holder_ = holder;
    freed_.notify_all();
    if (has_due_job()) wake_.notify_one();
  }

  int rank_;
  Runner runner_;
  std::mutex mutex_;
  std::condition_variable freed_;  // for callers
  std::condition_variable wake_;   // for the thread
  std::deque<c10::intrusive_ptr<Job>> jobs_;
  std::thread::id holder_;  // the thread that runs a job, if any does
  // Jobs are numbered from 1.
  std::uint64_t submitted_ = 0;
  std::uint64_t last_due_ = 0;
  std::uint64_t last_lingering_ = 0;
  bool is_ticking_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace stretto::pytorch
