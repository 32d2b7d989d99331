// Each rank owns a large, sparse range of the island's memory as its heap. A heap is a series of
// extents that double in size, and no allocation crosses one. A peer maps an extent when it first
// meets an address in it, so allocating needs no communication and no mapping ever goes stale.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "support/bytes.hpp"
#include "support/free_ranges.hpp"

namespace stretto::detail {

inline constexpr unsigned most_heap_bits = 42;
inline constexpr unsigned first_extent_bits = 21;
inline constexpr unsigned most_extents = most_heap_bits - first_extent_bits + 1;

constexpr unsigned extent_of(std::uint64_t offset) {
  return static_cast<unsigned>(std::bit_width(offset >> first_extent_bits));
}
constexpr std::uint64_t extent_end(unsigned extent) {
  return std::uint64_t{1} << (first_extent_bits + extent);
}
constexpr std::uint64_t extent_begin(unsigned extent) {
  return extent == 0 ? 0 : extent_end(extent - 1);
}

inline FreeRanges empty_heap(unsigned heap_bits = most_heap_bits) {
  FreeRanges ranges;
  for (unsigned extent = 0; first_extent_bits + extent <= heap_bits; ++extent) {
    ranges.add(extent_begin(extent), extent_end(extent));
  }
  return ranges;
}

}  // namespace stretto::detail
