#pragma once

#include <fmt/format.h>

#include <span>
#include <string>

namespace stretto::detail {

/// For example "rank 3", or "ranks 0, 4-9". The ranks are in ascending order.
inline std::string describe_ranks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  constexpr int most_runs = 16;
  int runs = 0;
  for (std::size_t first = 0, end = 1; first < ranks.size(); first = end++) {
    if (++runs > most_runs) return fmt::format("{} and {} more", text, ranks.size() - first);
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (end - first > 1) text += fmt::format("{}{}", end - first > 2 ? "-" : ", ", ranks[end - 1]);
  }
  return text;
}

}  // namespace stretto::detail
