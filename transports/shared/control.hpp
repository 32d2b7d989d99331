// The memory through which the ranks of an island find each other. Whatever one rank writes often
// has a cache line to itself.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "stretto/transport.h"
#include "support/bytes.hpp"
#include "transports/shared/shared_memory.hpp"
#include "transports/shared/topology.hpp"

#ifndef STRETTO_INBOX_CELLS  // the model checker has fewer
#define STRETTO_INBOX_CELLS 64
#endif

namespace stretto::detail {

inline constexpr std::size_t inbox_cells = STRETTO_INBOX_CELLS;
inline constexpr std::size_t inbox_payload_bytes = 16 * kib;

/// What comes before a message's payload.
struct Label {
  std::int32_t sender;  // in the island
  std::uint16_t bytes;
  std::uint16_t is_offer;  // the payload is an Offer or a ParcelSlip, which says where the data is
  stretto_envelope envelope;
};

/// A message of up to 8 bytes shares one cache line with its stamp and label.
struct alignas(widest_line) Cell {
  std::atomic<std::uint64_t> stamp;  // the sender's ticket plus one, once the cell is full
  Label label;
  std::array<std::byte, inbox_payload_bytes> payload;
};

struct RankControl {
  alignas(widest_line) std::atomic<std::uint32_t> doorbell;  // 1 while the rank may be asleep
  std::atomic<std::uint32_t> is_in_sleep;  // until it runs again, which may be long after the ring
  std::atomic<std::int32_t> last_cpu;      // where it last went to sleep, plus one
  std::atomic<std::uint32_t> has_left;
  std::atomic<std::uint32_t> spills_begun;
  alignas(widest_line) std::atomic<std::uint64_t> tickets_taken;
  alignas(widest_line) std::atomic<std::uint64_t> tickets_read;
  /// By cell: tickets below this must not be used, because an earlier one still has the cell.
  alignas(widest_line) std::array<std::atomic<std::uint64_t>, inbox_cells> void_below;
  /// The top of a stack of this rank's offers that have been answered.
  alignas(widest_line) std::atomic<std::uint32_t> last_answered;
};

struct alignas(widest_line) IslandControl {
  std::atomic<std::uint32_t> sleepers;
  std::atomic<std::uint32_t> departures;
};

/// The ranks' flags lie together, apart from the inboxes, so that reading all touches few pages.
class Control {
 public:
  Control(std::byte* memory, int size)
      : island_(reinterpret_cast<IslandControl*>(memory)),
        ranks_(reinterpret_cast<RankControl*>(island_ + 1)),
        cells_(reinterpret_cast<Cell*>(ranks_ + size)),
        size_(size) {}

  static constexpr std::size_t bytes_for(std::size_t size) {
    return topology_offset(size) + sizeof(Topology) + size * sizeof(RankPlace);
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] IslandControl& island() const { return *island_; }
  [[nodiscard]] RankControl& rank(int index) const { return ranks_[index]; }
  [[nodiscard]] Cell& cell(int index, std::uint64_t ticket) const {
    return cells_[static_cast<std::size_t>(index) * inbox_cells + ticket % inbox_cells];
  }
  /// Where a spill begins that the receiver has yet to find, or 0.
  [[nodiscard]] std::atomic<Address>& new_spill(int receiver, int sender) const {
    const auto size = static_cast<std::size_t>(size_);
    auto* table = reinterpret_cast<std::atomic<Address>*>(cells_ + size * inbox_cells);
    return table[receiver * size + sender];
  }

  /// Both are written while the island is being opened.
  [[nodiscard]] Topology& topology() const {
    return *reinterpret_cast<Topology*>(offset_by(island_, topology_offset(size_)));
  }
  [[nodiscard]] RankPlace& place(int index) const {
    return reinterpret_cast<RankPlace*>(&topology() + 1)[index];
  }

  // A rank arms its doorbell, looks once more for work, and sleeps. Whoever gives it work rings.
  // A ringer does not fence between its store and its look at the doorbell, which keeps that cost
  // off every message. The rare ring that is missed costs one nap, and naps are short.

  void arm(int index) const;
  void sleep(int index, std::int64_t nanoseconds) const;
  [[gnu::always_inline]] void ring(int index) const {
    if (rank(index).doorbell.load(std::memory_order_relaxed) != 0) wake(index);
  }
  [[nodiscard]] bool has_sleepers() const {
    return island().sleepers.load(std::memory_order_relaxed) != 0;
  }

 private:
  static constexpr std::size_t topology_offset(std::size_t size) {
    return sizeof(IslandControl) +
           size * (sizeof(RankControl) + inbox_cells * sizeof(Cell) + size * sizeof(Address));
  }

  void wake(int index) const;

  IslandControl* island_;
  RankControl* ranks_;
  Cell* cells_;
  int size_;
};

}  // namespace stretto::detail
