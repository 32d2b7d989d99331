// A group's communicators for the enqueued form: one for each GPU that this rank has used.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "streams.hpp"

namespace stretto::pytorch {

/// Any thread may call anything, but only one at a time may `open`.
class Gpus {
 public:
  using Comm = std::shared_ptr<stretto_comm>;

  /// Asynchronous calls run on it, so that they neither hold up the caller's later work, such as
  /// the rest of backward, nor wait for it.
  c10::Stream side_stream(c10::Device device) {
    const std::scoped_lock lock(mutex_);
    if (!side_streams_.contains(device.index())) {
      const c10::impl::VirtualGuardImpl runtime(device.type());
      side_streams_.emplace(device.index(), runtime.getStreamFromGlobalPool(device, true));
    }
    return side_streams_.at(device.index());
  }

  [[nodiscard]] bool are_in_use() const { return are_in_use_; }

  /// Null unless it has been opened.
  Comm find(c10::Device device) {
    const std::scoped_lock lock(mutex_);
    const auto found = comms_.find(device);
    return found != comms_.end() ? found->second : nullptr;
  }

  /// Collective. If any rank cannot, as for lack of memory, all warn and return false.
  bool open(stretto_comm* host, c10::Device device) {
    const c10::DeviceGuard guard(device);
    side_stream(device);  // creating torch's streams would wait for one that waits for a peer
    stretto_comm* made = nullptr;
    bool is_open = stretto_enqueuing(host, device.index(), &made) == STRETTO_OK;
    const std::string problem = is_open ? "another rank could not" : stretto_last_error();
    Comm comm(made, stretto_comm_free);
    pytorch::check(stretto_all_reduce(host, &is_open, &is_open, 1, STRETTO_BOOL,
                                      stretto_builtin(STRETTO_LOGICAL_AND), nullptr));
    if (!is_open) {
      TORCH_WARN("stretto: calls on ", device, " will not be enqueued: ", problem);
      return false;
    }
    const std::scoped_lock lock(mutex_);
    comms_.emplace(device, std::move(comm));
    are_in_use_ = true;
    return true;
  }

  /// Null while no enqueued call has failed.
  std::exception_ptr failure() { return ask(stretto_check); }

  /// Throws that failure.
  void check() { report(failure()); }

  /// Waits for the calls outside graphs, and checks.
  void finish() { report(ask(stretto_finish)); }

  void abort(const char* reason) {
    for (const auto& [device, comm] : all()) stretto_abort(comm.get(), reason);
  }

  /// A graph may be running when the group ends.
  void note_capture() { has_graphs_ = true; }

  /// Waits for the calls, whose peers may still need them, and leaves.
  void close() {
    ask(stretto_finish);
    try {
      for (const auto& [device, comm] : has_graphs_ ? all() : Comms()) {
        c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
      }
      if (!is_reported_) check();
    } catch (const c10::Error& error) {
      TORCH_WARN("The last calls on the GPU gave no valid results. ", error.msg());
    }
    Comms closed;  // freed without the lock
    const std::scoped_lock lock(mutex_);
    closed.swap(comms_);
  }

 private:
  using Comms = std::unordered_map<c10::Device, Comm>;

  Comms all() {
    const std::scoped_lock lock(mutex_);
    return comms_;
  }

  /// The first failure is kept, so that it outlives the communicators.
  std::exception_ptr ask(int (*question)(stretto_comm*)) {
    if (!are_in_use_) return nullptr;
    std::exception_ptr answer;
    try {
      for (const auto& [device, comm] : all()) pytorch::check(question(comm.get()));
    } catch (const c10::Error&) {
      answer = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = answer;
    return failure_;
  }

  void report(const std::exception_ptr& failure) {
    if (!failure) return;
    is_reported_ = true;
    std::rethrow_exception(failure);
  }

  std::mutex mutex_;
  Comms comms_;
  std::map<c10::DeviceIndex, c10::Stream> side_streams_;
  std::exception_ptr failure_;
  std::atomic<bool> are_in_use_ = false;
  std::atomic<bool> has_graphs_ = false;
  std::atomic<bool> is_reported_ = false;
};

}  // namespace stretto::pytorch
