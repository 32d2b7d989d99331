// What is left of an enqueued call when the host has done its part.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "gpus.hpp"
#include "work.hpp"

namespace stretto::pytorch {

class Flight {
 public:
  /// Right after the call has been enqueued on `stream`.
  Flight(std::shared_ptr<Gpus> gpus, c10::Stream stream, bool is_captured)
      : gpus_(std::move(gpus)),
        stream_(stream),
        is_captured_(is_captured),
        end_(stream.device_type()) {
    end_.record(stream);
  }

  [[nodiscard]] c10::Device device() const { return stream_.device(); }

  /// A captured call has nothing to run until its graph does.
  [[nodiscard]] bool has_ended() const { return is_captured_ || end_.query(); }
  [[nodiscard]] std::exception_ptr failure() const { return gpus_->failure(); }

  /// Makes the caller's stream wait for the call, and throws if the group is known to have failed.
  void join() const {
    const c10::Stream current = current_stream(device());
    // A wait cannot reach into a capture, or out of one.
    if (current != stream_ && is_capturing(current) == is_captured_) end_.block(current);
    gpus_->check();
  }

  /// Keeps torch from reusing the tensors' memory before the call has ended.
  void protect(at::TensorList tensors) const {
    const c10::impl::VirtualGuardImpl runtime(stream_.device_type());
    for (const at::Tensor& tensor : tensors) {
      runtime.recordDataPtrOnStream(tensor.storage().data_ptr(), stream_);
    }
  }

 private:
  std::shared_ptr<Gpus> gpus_;
  c10::Stream stream_;
  bool is_captured_;
  c10::Event end_;
};

/// Completes the futures of `get_future_result` as flights end. The flight recorder asks for one
/// after every call.
class Lookout : public std::enable_shared_from_this<Lookout> {
 public:
  void watch(std::shared_ptr<const Flight> flight, Work::Future outcome) {
    std::unique_lock lock(mutex_);
    if (is_stopping_) {
      lock.unlock();
      return report({std::move(flight), std::move(outcome)});
    }
    if (!thread_.joinable()) thread_ = std::thread([self = shared_from_this()] { self->serve(); });
    if (watched_.empty()) wake_.notify_one();
    watched_.push_back({std::move(flight), std::move(outcome)});
  }

  /// Once the calls have ended, or have been given up.
  void stop() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    wake_.notify_one();
    lock.unlock();
    if (!thread_.joinable()) return;
    thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  }

 private:
  struct Watched {
    std::shared_ptr<const Flight> flight;
    Work::Future outcome;
  };

  static void report(const Watched& watched, const std::exception_ptr& error = nullptr) {
    watched.outcome->markCompleted(outcome_of(error ? error : watched.flight->failure()));
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_stopping_ || !watched_.empty()) {
      if (watched_.empty()) {
        wake_.wait(lock);
        continue;
      }
      Watched first = std::move(watched_.front());
      watched_.pop_front();
      lock.unlock();
      report(first, await(*first.flight));
      first = {};  // a callback's last reference may take the GIL
      lock.lock();
    }
  }

  [[nodiscard]] std::exception_ptr await(const Flight& flight) const try {
    // Or the runtime would start a context on the first device.
    c10::impl::VirtualGuardImpl(flight.device().type()).setDevice(flight.device());
    ignore_captures_of_other_threads();
    while (!is_stopping_ && !flight.has_ended()) std::this_thread::sleep_for(Milliseconds(1));
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Watched> watched_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace stretto::pytorch
