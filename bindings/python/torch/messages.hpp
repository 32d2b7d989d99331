// Sends and receives. They may end in any order and must move while their rank does other things,
// so they have a communicator of their own, with the library's progress thread.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "streams.hpp"
#include "work.hpp"

namespace stretto::pytorch {

/// A message on its way. It holds its work and tensor only until it ends, and the caller's work
/// holds it.
class Transfer {
 public:
  Transfer(stretto_comm* comm, const Call& call, int peer, int tag)
      : is_send_(call.type == c10d::OpType::SEND),
        tensor_(call.inputs.front()),
        stream_(tensor_.device()) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    stream_.run(comm, [&](stretto_comm* ordered) {
      // A message may be shorter than its receive, whose other elements stay as they are.
      const Flat& flat = flat_.emplace(tensor_, Flat::Use::both);
      check(is_send_ ? stretto_send(ordered, flat.data(), flat.count(), flat.type(), peer, tag,
                                    &request_)
                     : stretto_recv(ordered, flat.target(), flat.count(), flat.type(), peer, tag,
                                    nullptr, &request_));
    });
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    if (watcher_.joinable()) watcher_.join();
    stretto_request_free(request_);
  }

  void report_to(c10::intrusive_ptr<Work> work) {
    work_ = std::move(work);
    succeeds(
        stretto_then(request_, [](void* self) { static_cast<Transfer*>(self)->deliver(); }, this));
  }

  [[nodiscard]] bool is_send() const { return is_send_; }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// Whether it has ended, and so have its work's callbacks.
  [[nodiscard]] bool is_settled() const { return is_settled_; }

  bool test() {
    int is_finished = 0;
    return !succeeds(stretto_test(request_, &is_finished, nullptr)) || is_finished != 0;
  }

  void wait() { succeeds(stretto_wait(request_, nullptr)); }

  /// A failure, or the timeout, shows only to one who waits.
  void wait_in_background() {
    if (has_ended_) return;
    std::call_once(is_watched_, [this] { watcher_ = std::thread([this] { wait(); }); });
  }

  [[nodiscard]] int source() const {
    int is_finished = 0;
    stretto_status status{STRETTO_ANY_SOURCE, STRETTO_ANY_TAG, 0};
    check(stretto_test(request_, &is_finished, &status));
    return status.source;
  }

 private:
  void deliver() {
    std::exception_ptr error;
    try {
      const at::AutoDispatchBelowADInplaceOrView no_autograd;
      if (!is_send_ && flat_->is_copy()) stream_.finish([&] { flat_->store(); });
    } catch (...) {
      error = std::current_exception();
    }
    end(error);
  }

  bool succeeds(int status) {
    try {
      check(status);
    } catch (...) {
      end(std::current_exception());
    }
    return status == STRETTO_OK;
  }

  /// Only the first call counts.
  void end(const std::exception_ptr& error) {
    if (has_ended_.exchange(true)) return;
    flat_.reset();
    tensor_.reset();
    work_->announce(work_->end(error));
    work_.reset();
    is_settled_ = true;
  }

  bool is_send_;
  at::Tensor tensor_;
  StreamOrder stream_;
  std::optional<Flat> flat_;
  c10::intrusive_ptr<Work> work_;
  stretto_request* request_ = nullptr;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> is_settled_ = false;
  std::once_flag is_watched_;
  std::thread watcher_;
};

class Message : public Work {
 public:
  Message(int rank, const char* backend, const Call& call, std::shared_ptr<Transfer> transfer)
      : Work(rank, backend, call, call.inputs.vec(), true), transfer_(std::move(transfer)) {}

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    transfer_->wait_in_background();
    return Work::getFuture();
  }

  bool isCompleted() override { return transfer_->test(); }

  bool wait(Milliseconds timeout) override {
    const Waiting shown(*this);
    if (timeout == kNoTimeout) {
      transfer_->wait();
      return Work::wait(kNoTimeout);
    }
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!transfer_->test()) {
      TORCH_CHECK_WITH(DistBackendError, std::chrono::steady_clock::now() < deadline,
                       "stretto: timed out after ", timeout.count(),
                       " ms of waiting for a message");
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return Work::wait(kNoTimeout);
  }

  [[nodiscard]] int sourceRank() const override { return transfer_->source(); }

 private:
  std::shared_ptr<Transfer> transfer_;
};

class Messages {
 public:
  void start(stretto_comm* comm) { comm_.reset(comm, stretto_comm_free); }

  c10::intrusive_ptr<c10d::Work> post(const char* backend, const Call& call, int peer, int tag) {
    const std::shared_ptr<stretto_comm> comm = held();
    TORCH_CHECK_WITH(DistBackendError, comm != nullptr,
                     "stretto: the process group has been shut down");
    const auto transfer = std::make_shared<Transfer>(comm.get(), call, peer, tag);
    auto message = c10::make_intrusive<Message>(stretto_rank(comm.get()), backend, call, transfer);
    transfer->report_to(message);
    List finished;  // destroyed without the lock
    const std::scoped_lock lock(mutex_);
    // A caller may drop its work at once. Two transfers are looked at for each one added.
    for (int turn = 0; turn < 2 && !in_flight_.empty(); ++turn) {
      List& place = in_flight_.front()->is_settled() ? finished : in_flight_;
      place.splice(place.end(), in_flight_, in_flight_.begin());
    }
    in_flight_.push_back(transfer);
    return message;
  }

  void set_timeout(Milliseconds timeout) {
    check(stretto_set_timeout(held().get(), std::chrono::duration<double>(timeout).count()));
  }
  void abort(const char* reason) { stretto_abort(held().get(), reason); }

  /// Ends what is in flight, by force once `patience` has passed, and leaves the group.
  void stop(Milliseconds patience) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<stretto_comm> comm = std::move(comm_);
    const List left = std::move(in_flight_);
    lock.unlock();
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (const auto& transfer : left) {
      while (!transfer->test() || !transfer->is_settled()) {
        // Nobody is left to want what an open receive would bring.
        const bool is_wanted = transfer->is_send() && std::chrono::steady_clock::now() < deadline;
        if (!is_wanted && !transfer->has_ended()) {
          stretto_abort(comm.get(), "it shut down with a message in flight");
        }
        std::this_thread::sleep_for(Milliseconds(1));
      }
    }
  }

 private:
  using List = std::list<std::shared_ptr<Transfer>>;

  std::shared_ptr<stretto_comm> held() {
    const std::scoped_lock lock(mutex_);
    return comm_;
  }

  std::mutex mutex_;
  std::shared_ptr<stretto_comm> comm_;
  List in_flight_;
};

}  // namespace stretto::pytorch
