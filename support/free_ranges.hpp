#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace stretto::detail {

/// The free ranges of an address space. It takes the first that fits, which keeps the rest compact.
class FreeRanges {
 public:
  /// No range that is taken crosses the bounds of one that was added.
  void add(std::uint64_t begin, std::uint64_t end) {
    ends_.emplace(begin, end);
    bounds_.insert(begin);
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
    if (next != ends_.end() && next->first == range->second && !bounds_.contains(next->first)) {
      range->second = next->second;
      ends_.erase(next);
    }
  }

  Ranges ends_;  // by beginning
  std::set<std::uint64_t> bounds_;
};

}  // namespace stretto::detail
