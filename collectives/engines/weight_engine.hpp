// Runs a weighted sum. Only a rank knows its own weight, so it multiplies its operand itself, a
// piece at a time. The products are summed as a call in the accumulator's type.
#pragma once

#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/engines/engine.hpp"
#include "support/pieces.hpp"

namespace stretto::detail {

/// Of all blocks together, in the accumulator's type. Both copies of a piece stay in the cache.
inline constexpr std::size_t weighed_piece_bytes = 256 * kib;

class WeightEngine final : public Engine {
 public:
  WeightEngine(Planner& planner, int rank, int size)
      : planner_(planner), rank_(rank), size_(size) {}

  /// If the weight is given by its address. For work that is about to begin.
  static void read_weight(Work& work);

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override { part_.list_awaited(ranks); }
  /// After the engines that run the pieces have been cancelled.
  void cancel() override;

 private:
  void begin(const Work& work);
  void weigh_piece(const Work& work);
  void open_piece(const Work& work);
  void close_piece(const Work& work);
  /// Whether the sums can go straight to the caller's output.
  [[nodiscard]] bool sums_in_place(const Work& work) const {
    return stored_ == accumulator_ && work.devices.output == on_host;
  }

  Planner& planner_;
  int rank_;
  int size_;
  stretto_type stored_ = STRETTO_F32;
  stretto_type accumulator_ = STRETTO_F32;
  std::vector<stretto_block> blocks_;        // of the input
  std::vector<stretto_block> piece_blocks_;  // of the products
  Pieces pieces_;                            // of the longest block
  std::size_t index_ = 0;
  Subwork part_;
  BounceBuffer products_;
  BounceBuffer sums_;
};

}  // namespace stretto::detail
