// The memory through which the ranks of an island find each other. Whatever one rank writes often
// has a cache line to itself.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "stretto/transport.h"
#include "support/bytes.hpp"

namespace stretto::detail {

inline constexpr std::size_t inbox_cells = 64;
inline constexpr std::size_t inbox_payload_bytes = 16 * kib;

/// A message of up to 8 bytes shares one cache line with its header.
struct alignas(cache_line) Cell {
  std::atomic<std::uint64_t> stamp;  // the sender's ticket plus one, once the cell is full
  std::int32_t sender;
  std::uint16_t bytes;
  std::uint16_t is_offer;
  stretto_envelope envelope;
  std::array<std::byte, inbox_payload_bytes> payload;
};

struct RankControl {
  alignas(cache_line) std::atomic<std::uint32_t> doorbell;  // 1 while the rank may be asleep
  std::atomic<std::uint32_t> has_left;
  alignas(cache_line) std::atomic<std::uint64_t> tickets_taken;
  alignas(cache_line) std::atomic<std::uint64_t> tickets_read;
  alignas(cache_line) std::atomic<std::uint64_t> offers_answered;
  alignas(cache_line) std::atomic<std::uint64_t> claim;  // the cell that this rank is filling
};

struct alignas(cache_line) IslandControl {
  std::atomic<std::uint32_t> sleepers;
  std::atomic<std::uint32_t> departures;
};

/// The ranks' flags lie together, apart from the inboxes, so that reading all touches few pages.
class Control {
 public:
  Control(std::byte* memory, int size) : memory_(memory), size_(size) {}

  static constexpr std::size_t bytes_for(std::size_t size) {
    return sizeof(IslandControl) + size * (sizeof(RankControl) + inbox_cells * sizeof(Cell));
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] IslandControl& island() const { return *reinterpret_cast<IslandControl*>(memory_); }
  [[nodiscard]] RankControl& rank(int index) const { return ranks()[index]; }
  [[nodiscard]] Cell& cell(int index, std::uint64_t ticket) const {
    auto* cells = reinterpret_cast<Cell*>(ranks() + size_);
    return cells[static_cast<std::size_t>(index) * inbox_cells + ticket % inbox_cells];
  }

  // A ringer does not fence between its store and its look at the doorbell, which keeps that cost
  // off every message. The rare ring that is missed costs one nap, and naps are short.

  void arm(int index) const;
  void sleep(int index, std::int64_t nanoseconds) const;
  void ring(int index) const {
    if (rank(index).doorbell.load(std::memory_order_relaxed) != 0) wake(index);
  }
  [[nodiscard]] bool has_sleepers() const {
    return island().sleepers.load(std::memory_order_relaxed) != 0;
  }

 private:
  [[nodiscard]] RankControl* ranks() const {
    return reinterpret_cast<RankControl*>(memory_ + sizeof(IslandControl));
  }
  void wake(int index) const;

  std::byte* memory_;
  int size_;
};

}  // namespace stretto::detail
