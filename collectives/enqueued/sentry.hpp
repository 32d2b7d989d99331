// Watches over a DeviceCommunicator's waits, and carries failures between its kernels and the other
// ranks. Any thread may call it, and it never calls the GPU runtime.
#pragma once

#include <functional>

#include "collectives/communicator/group.hpp"
#include "collectives/enqueued/windows.hpp"

namespace stretto::detail::enqueued {

inline constexpr std::string_view abandonment = "it gave up calls that had not ended";
inline constexpr std::chrono::milliseconds listening_interval{5};

class Sentry {
 public:
  /// A peer for which a call waits.
  struct Holdup {
    int peer;
    stretto_signature call;
    std::uint64_t progress = 0;  // any change starts the timeout afresh
  };

  Sentry(Group& group, const Windows& windows);

  void set_timeout(Clock::duration timeout);
  [[nodiscard]] Clock::duration timeout() const { return timeout_.load(); }
  [[nodiscard]] bool has_failed() const { return group_.monitor().has_failed(); }
  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }
  /// Throws the communicator's failure, if it has one.
  void check();

  void abort(std::string_view reason) noexcept;
  /// Aborts if a round waits, now or later.
  void abandon() noexcept;
  void fail_for(const std::exception_ptr& exception);
  void fail_for_mismatch(const stretto_signature& ours, int peer, stretto_signature theirs);
  void release_kernels();

  /// Waits until `look` finds no holdup. False if the communicator fails, as it does at a timeout.
  bool await(const std::function<std::optional<Holdup>()>& look);
  /// Passes on what the kernels and the other ranks have said.
  void listen();
  /// For a thread that has found nothing to do for so long.
  void rest(Clock::duration idle) const;

 private:
  void take_in_notices();
  void read_report();
  [[nodiscard]] bool is_gone(int rank) const;
  void fail_through(const std::function<void(Monitor&)>& step);
  void fail(ErrorCode code, const std::string& message);
  [[nodiscard]] std::string describe_wait(const stretto_signature& call, int peer) const;
  void warn(const stretto_signature& call, int peer) const;
  void fail_for_loss(const stretto_signature& call, int peer);
  void fail_for_timeout(const stretto_signature& call, int peer);

  int rank_;
  Group& group_;
  const Windows& windows_;
  Panel& panel_;
  bool may_spin_;
  std::atomic<Clock::duration> timeout_;
  std::atomic<bool> is_abandoned_ = false;
};

}  // namespace stretto::detail::enqueued
