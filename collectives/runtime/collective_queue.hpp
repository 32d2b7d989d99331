#pragma once

#include <atomic>
#include <optional>

#include "collectives/runtime/router.hpp"
#include "collectives/runtime/timeline.hpp"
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
    return router_.has_team() && timeline_ == nullptr &&
           length_.load(std::memory_order_acquire) == 0;
  }

  void observe(std::unique_ptr<Timeline> timeline) { timeline_ = std::move(timeline); }
  void close_timeline() {
    if (timeline_ != nullptr) timeline_->close();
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
  enum class Stage : std::uint8_t { arrive, arriving, offer, fill, filling, running, drain };

  stretto_result advance(Operation& operation);
  [[nodiscard]] bool is_observed(const Operation& operation) const;
  stretto_result exchange_arrivals(Operation& operation);
  void fill(Operation& operation);
  void drain(Operation& operation);

  std::atomic<std::size_t> length_ = 0;
  std::unique_ptr<Timeline> timeline_;
  Router router_;
  Group& group_;
  bool is_team_spared_ = false;
  Queue<Operation> queue_;
  Stage stage_ = Stage::arrive;

  Collective chunk_{};
  std::size_t done_ = 0;  // elements of each block
  Scratch chunk_input_;
  Scratch chunk_output_;
};

}  // namespace stretto::detail
