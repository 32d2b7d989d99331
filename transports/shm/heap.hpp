// Each rank owns a vast, sparse range of the shared file as its heap. A heap is a series of extents
// that double in size, and no allocation crosses one. A peer maps an extent when it first meets an
// address in it, so allocating needs no communication and no mapping ever goes stale.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "support/bytes.hpp"

namespace stretto::detail {

inline constexpr unsigned heap_bits = 42;
inline constexpr unsigned first_extent_bits = 21;
inline constexpr unsigned extent_count = heap_bits - first_extent_bits + 1;

constexpr unsigned extent_of(std::uint64_t offset) {
  return static_cast<unsigned>(std::bit_width(offset >> first_extent_bits));
}
constexpr std::uint64_t extent_end(unsigned extent) {
  return std::uint64_t{1} << (first_extent_bits + extent);
}
constexpr std::uint64_t extent_begin(unsigned extent) {
  return extent == 0 ? 0 : extent_end(extent - 1);
}

/// The free ranges of one heap. It takes the first that fits, which keeps the heap compact.
class FreeRanges {
 public:
  FreeRanges() {
    for (unsigned extent = 0; extent < extent_count; ++extent) {
      ends_.emplace(extent_begin(extent), extent_end(extent));
    }
  }

  std::optional<std::uint64_t> take(std::size_t bytes) {
    const auto range = std::find_if(ends_.begin(), ends_.end(), [bytes](const auto& candidate) {
      return candidate.second - candidate.first >= bytes;
    });
    if (range == ends_.end()) return std::nullopt;
    const auto [begin, end] = *range;
    ends_.erase(range);
    if (begin + bytes < end) ends_.emplace(begin + bytes, end);
    return begin;
  }

  void give_back(std::uint64_t begin, std::size_t bytes) {
    const auto range = ends_.emplace(begin, begin + bytes).first;
    join_next(range);
    if (range != ends_.begin()) join_next(std::prev(range));
  }

 private:
  using Ranges = std::map<std::uint64_t, std::uint64_t>;

  void join_next(Ranges::iterator range) {
    const auto next = std::next(range);
    if (next != ends_.end() && next->first == range->second &&
        extent_of(next->first) == extent_of(range->first)) {
      range->second = next->second;
      ends_.erase(next);
    }
  }

  Ranges ends_;  // by beginning
};

}  // namespace stretto::detail
