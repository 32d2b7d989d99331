#pragma once

#include <atomic>
#include <optional>

#include "collectives/runtime/router.hpp"
#include "support/intrusive.hpp"

namespace stretto::detail {

/// A compressed call converts this much at a time.
inline constexpr std::size_t compression_chunk_bytes = mib;

/// Gives a group's collectives to its router, one after another.
class CollectiveQueue {
 public:
  explicit CollectiveQueue(Group& group) : router_(group), group_(group) {}

  [[nodiscard]] Router& router() { return router_; }
  [[nodiscard]] const Router& router() const { return router_; }
  /// Whether the group's own thread may use the team, without the lock.
  [[nodiscard]] bool is_team_free() const {
    return router_.has_team() && length_.load(std::memory_order_acquire) == 0;
  }

  void push(Operation& operation);
  bool advance();
  /// Revokes the team too, unless it has been spared.
  void cancel();
  void spare_team() { is_team_spared_ = true; }

  [[nodiscard]] Operation* front() const { return queue_.front(); }
  [[nodiscard]] std::optional<stretto_signature> find(std::uint32_t call) const;

 private:
  /// Only compression and streams fill and drain; they run the collective on buffers of ours.
  enum class Stage : std::uint8_t { offer, fill, filling, running, drain };

  stretto_result advance(Operation& operation);
  void fill(Operation& operation);
  void drain(Operation& operation);

  std::atomic<std::size_t> length_ = 0;
  Router router_;
  Group& group_;
  bool is_team_spared_ = false;
  Queue<Operation> queue_;
  Stage stage_ = Stage::offer;

  Collective chunk_{};
  std::size_t done_ = 0;  // elements of each block
  Scratch chunk_input_;
  Scratch chunk_output_;
};

}  // namespace stretto::detail
