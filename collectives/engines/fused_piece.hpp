// The kernels for one piece of a fused call: the same range of every block of every rank.
#pragma once

#include <span>

#include "collectives/devices/mover.hpp"
#include "collectives/engines/block_table.hpp"

namespace stretto::detail {

/// One rank's buffers, as a device reaches them.
struct ReachedBuffers {
  char* input = nullptr;
  char* output = nullptr;
  /// If not 0, both are the rank's relay, which holds only the piece.
  std::size_t slot_bytes = 0;
  /// What its input is multiplied by, in a weighted sum.
  Weight weight{};
};

/// Devices share the work on each block evenly.
struct DeviceShare {
  int index;
  int devices;
};

class FusedPiece {
 public:
  FusedPiece(const BlockTable& blocks, Slice piece) : blocks_(blocks), piece_(piece) {}

  // Each waits for its kernels.

  /// Brings this rank's input to its relay, and its output back from there.
  void fill(int device, int rank, const ReachedBuffers& relay) const;
  void drain(int device, int rank, const ReachedBuffers& relay) const;
  /// Does one device's share of the collective.
  void run(int device, std::span<const ReachedBuffers> ranks, DeviceShare share) const;

 private:
  [[nodiscard]] std::size_t bytes_in(Slice block) const { return piece_.within(block.count).count; }
  [[nodiscard]] char* source(const ReachedBuffers& buffers, int giver, int taker) const;
  [[nodiscard]] char* target(const ReachedBuffers& buffers, int giver, int taker) const;
  /// With `taker`, it reduces only the block for that rank.
  void launch(Mover& mover, std::span<const ReachedBuffers> ranks, DeviceShare share,
              std::optional<int> taker) const;
  void exchange(Mover& mover, std::span<const ReachedBuffers> ranks, DeviceShare share, int one,
                int other) const;

  const BlockTable& blocks_;
  Slice piece_;
};

}  // namespace stretto::detail
