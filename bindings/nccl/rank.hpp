#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "bindings/nccl/joining.hpp"
#include "bindings/nccl/operators.hpp"
#include "bindings/nccl/start_up.hpp"

namespace stretto::nccl {

/// What an ncclComm_t stands for: one rank of a communicator, on one device. It exists before its
/// start-up has run, which a group or a non-blocking config puts off.
class Rank {
 public:
  /// Makes the host communicator. It may give none, as a split does for a rank without a colour.
  using Connect = std::function<Comm(StartUp& start_up)>;

  explicit Rank(int device) : device_(device) {}

  /// Collective. It runs the start-up.
  void start(const Connect& connect) noexcept;
  /// All that follows, but `abort`, needs it to have succeeded.
  [[nodiscard]] StartUp& start_up() { return start_up_; }

  [[nodiscard]] int rank() const { return stretto_rank(host_.get()); }
  [[nodiscard]] int size() const { return stretto_size(host_.get()); }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Operators& operators() { return operators_; }
  /// Where that rank will listen if it is the lowest that a shrink keeps.
  [[nodiscard]] const Invitation& invitation_of(int rank) const { return invitations_[rank]; }

  /// A handle on which operations are enqueued on the stream.
  [[nodiscard]] Comm on(void* stream) const;
  /// For the start-ups of the communicators that are made from this one.
  [[nodiscard]] stretto_comm* host() const { return host_.get(); }
  /// Aborting this rank will also end that one's start-up.
  void adopt(const std::shared_ptr<Rank>& child);

  void check_health() const;
  void finish() const;
  /// Ends the enqueued calls and refuses later ones. New communicators can still be derived.
  void revoke(const char* reason);
  /// From any thread, in any state.
  void abort();

 private:
  void check_not_revoked() const;

  int device_;
  StartUp start_up_;
  std::atomic<bool> is_revoked_ = false;
  std::mutex mutex_;  // for the next two
  bool is_aborted_ = false;
  std::vector<std::weak_ptr<Rank>> children_;
  Comm host_;
  Comm enqueuing_;
  std::optional<Venue> venue_;
  std::vector<Invitation> invitations_;
  Operators operators_;
};

}  // namespace stretto::nccl
