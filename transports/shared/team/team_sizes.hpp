#pragma once

#include <algorithm>

#include "support/caches.hpp"

namespace stretto::detail {

// The parts of a workspace.
inline constexpr std::size_t arena_bytes = mib;
inline constexpr std::size_t staging_bytes = 512 * kib;
inline constexpr std::size_t traded_bytes = 128 * kib;

/// A team's thresholds, in bytes. All members take the first one's.
struct TeamSizes {
  static TeamSizes of(Caches caches, std::size_t members) {
    const std::size_t l1 = caches.l1_bytes();
    const std::size_t l2 = caches.l2_bytes();
    const auto narrow = [](std::size_t bytes) { return static_cast<std::uint32_t>(bytes); };
    const std::size_t share = std::max<std::size_t>(l1 / members / cache_line, 5) * cache_line;
    return {narrow(members == 2 ? l1 : share), narrow(l2 / 2), narrow(l2 / 8),
            narrow(std::min(l2 / 8, staging_bytes / members / cache_line * cache_line))};
  }

  /// What each member gives in a short call with no root, so that what it reads fits in L1.
  std::uint32_t exchange;
  /// A call up to this length gains nothing from an opening round, and stays in L2 with its result.
  std::uint32_t short_call;
  /// A piece that all takers read, and a piece of a staged call for one taker.
  std::uint32_t common_cell;
  std::uint32_t cell;
};

}  // namespace stretto::detail
