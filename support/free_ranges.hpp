#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace stretto::detail {

/// The free ranges of an address space. It takes the shortest that fits, which spares the long
/// ones.
class FreeRanges {
 public:
  /// No range that is taken crosses the bounds of one that was added.
  void add(std::uint64_t begin, std::uint64_t end) {
    insert(begin, end);
    bounds_.insert(begin);
  }

  std::optional<std::uint64_t> take(std::size_t bytes) {
    const auto fit = by_length_.lower_bound({bytes, 0});
    if (fit == by_length_.end()) return std::nullopt;
    const auto [length, begin] = *fit;
    erase(ends_.find(begin));
    if (bytes < length) insert(begin + bytes, begin + length);
    return begin;
  }

  void give_back(std::uint64_t begin, std::size_t bytes) {
    std::uint64_t end = begin + bytes;
    if (const auto after = ends_.find(end); after != ends_.end() && !bounds_.contains(end)) {
      end = after->second;
      erase(after);
    }
    if (const auto above = ends_.lower_bound(begin);
        above != ends_.begin() && std::prev(above)->second == begin && !bounds_.contains(begin)) {
      const auto before = std::prev(above);
      begin = before->first;
      erase(before);
    }
    insert(begin, end);
  }

 private:
  using Ranges = std::map<std::uint64_t, std::uint64_t>;

  void insert(std::uint64_t begin, std::uint64_t end) {
    ends_.emplace(begin, end);
    by_length_.emplace(end - begin, begin);
  }

  void erase(Ranges::iterator range) {
    by_length_.erase({range->second - range->first, range->first});
    ends_.erase(range);
  }

  Ranges ends_;                                                  // by beginning
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_length_;  // with the beginning
  std::set<std::uint64_t> bounds_;
};

}  // namespace stretto::detail
