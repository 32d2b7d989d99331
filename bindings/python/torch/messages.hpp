// Sends and receives. They may end in any order and must move while their rank does other things,
// so they have a communicator of their own, with the library's progress thread.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "streams.hpp"
#include "work.hpp"

namespace stretto::pytorch {

class Message : public Work {
 public:
  Message(stretto_comm* comm, c10d::OpType type, const at::Tensor& tensor, int peer, int tag)
      : Work(stretto_rank(comm), type, {tensor}, true), stream_(tensor.device(), false) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    stream_.run(comm, [&](stretto_comm* ordered) {
      // A message may be shorter than its receive, whose other elements stay as they are.
      const Flat& flat = flat_.emplace(results(), Flat::Use::both);
      check(is_send() ? stretto_send(ordered, flat.data(), flat.count(), flat.type(), peer, tag,
                                     &request_)
                      : stretto_recv(ordered, flat.target(), flat.count(), flat.type(), peer, tag,
                                     nullptr, &request_));
    });
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message() override {
    if (watcher_.joinable()) watcher_.join();
    stretto_request_free(request_);
  }

  void watch() {
    check(stretto_then(request_, [](void* self) { static_cast<Message*>(self)->deliver(); }, this));
  }

  [[nodiscard]] bool is_send() const { return retrieveOpType() == c10d::OpType::SEND; }

  // A failure, or the timeout, shows only to one who waits.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::call_once(is_watched_, [this] {
      watcher_ = std::thread([this] { succeeds(stretto_wait(request_, nullptr)); });
    });
    return Work::getFuture();
  }

  bool isCompleted() override {
    int is_finished = 0;
    return !succeeds(stretto_test(request_, &is_finished, nullptr)) || is_finished != 0;
  }

  bool wait(Milliseconds timeout) override {
    if (timeout == kNoTimeout) {
      succeeds(stretto_wait(request_, nullptr));
      return Work::wait(kNoTimeout);
    }
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!isCompleted()) {
      TORCH_CHECK_WITH(DistBackendError, std::chrono::steady_clock::now() < deadline,
                       "stretto: timed out after ", timeout.count(),
                       " ms of waiting for a message");
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return Work::wait(kNoTimeout);
  }

  [[nodiscard]] int sourceRank() const override {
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
      if (!is_send() && flat_->is_copy()) stream_.finish([&] { flat_->store(); });
    } catch (...) {
      error = std::current_exception();
    }
    complete(error);
  }

  bool succeeds(int status) {
    try {
      check(status);
    } catch (...) {
      complete(std::current_exception());
    }
    return status == STRETTO_OK;
  }

  StreamOrder stream_;
  std::optional<Flat> flat_;
  stretto_request* request_ = nullptr;
  std::once_flag is_watched_;
  std::thread watcher_;
};

class Messages {
 public:
  void start(stretto_comm* comm) { comm_.reset(comm, stretto_comm_free); }

  c10::intrusive_ptr<c10d::Work> post(c10d::OpType type, const at::Tensor& tensor, int peer,
                                      int tag) {
    const std::shared_ptr<stretto_comm> comm = held();
    TORCH_CHECK_WITH(DistBackendError, comm != nullptr,
                     "stretto: the process group has been shut down");
    auto message = c10::make_intrusive<Message>(comm.get(), type, tensor, peer, tag);
    message->watch();
    List finished;  // destroyed without the lock
    const std::scoped_lock lock(mutex_);
    // A caller may drop its work at once, so it is kept here. Two are looked at for each one added.
    for (int turn = 0; turn < 2 && !in_flight_.empty(); ++turn) {
      List& place = in_flight_.front()->is_settled() ? finished : in_flight_;
      place.splice(place.end(), in_flight_, in_flight_.begin());
    }
    in_flight_.push_back(message);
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
    for (const auto& message : left) {
      while (!message->isCompleted() || !message->is_settled()) {
        // Nobody is left to want what an open receive would bring.
        const bool is_wanted = message->is_send() && std::chrono::steady_clock::now() < deadline;
        if (!is_wanted && !message->Work::isCompleted()) {
          stretto_abort(comm.get(), "it shut down with a message in flight");
        }
        std::this_thread::sleep_for(Milliseconds(1));
      }
    }
  }

 private:
  using List = std::list<c10::intrusive_ptr<Message>>;

  std::shared_ptr<stretto_comm> held() {
    const std::scoped_lock lock(mutex_);
    return comm_;
  }

  std::mutex mutex_;
  std::shared_ptr<stretto_comm> comm_;
  List in_flight_;
};

}  // namespace stretto::pytorch
