#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "bindings/nccl/joining.hpp"
#include "bindings/nccl/operators.hpp"

namespace stretto::nccl {

/// What an ncclComm_t stands for: one rank of a communicator, on one device. It exists before its
/// start-up has run, which a group or a non-blocking config puts off.
class Rank {
 public:
  /// Makes the host communicator. It may give none, as a split does for a rank without a colour.
  using Connect = std::function<Comm(const std::atomic<bool>& is_aborted)>;

  explicit Rank(int device) : device_(device) {}

  /// Announces `start_up`, which may then run on another thread.
  void expect_start_up() { set(State::starting); }
  /// Collective. Its failure is kept for `await_start_up`.
  void start_up(const Connect& connect) noexcept;
  [[nodiscard]] bool is_starting() const { return state_ == State::starting; }
  /// Throws unless it has succeeded. All that follows, but `abort`, needs that.
  void await_start_up() const;

  [[nodiscard]] int rank() const { return stretto_rank(host_.get()); }
  [[nodiscard]] int size() const { return stretto_size(host_.get()); }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Operators& operators() { return operators_; }
  /// Where that rank will listen if it is the lowest that a shrink keeps.
  [[nodiscard]] const Invitation& invitation_of(int rank) const { return invitations_[rank]; }

  /// A handle on which operations are enqueued on the stream.
  [[nodiscard]] Comm on(void* stream) const;
  /// Runs a collective step of making another communicator, which `abort` interrupts.
  void use_host(const std::function<void(stretto_comm* host)>& step);

  void check_health() const;
  void finish() const;
  /// Ends the enqueued calls and refuses later ones. New communicators can still be derived.
  void revoke(const char* reason);
  /// From any thread, in any state.
  void abort();

 private:
  enum class State { put_off, starting, ready, failed };

  void set(State state);
  void check_not_revoked() const;

  int device_;
  std::atomic<State> state_ = State::put_off;
  std::exception_ptr start_up_failure_;
  std::atomic<bool> is_aborted_ = false;
  std::atomic<bool> is_revoked_ = false;
  std::atomic<int> host_users_ = 0;
  Comm host_;
  Comm enqueuing_;
  std::optional<Venue> venue_;
  std::vector<Invitation> invitations_;
  Operators operators_;
};

}  // namespace stretto::nccl
