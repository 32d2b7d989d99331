#pragma once

#include <algorithm>

#include "support/caches.hpp"

namespace stretto::detail {

inline constexpr std::size_t staging_bytes = 512 * kib;

/// A team's thresholds, in bytes. Cores may differ, so all members take the first one's caches.
struct TeamSizes {
  static TeamSizes for_this_core(std::size_t members) {
    const std::size_t l1 = l1_bytes();
    const std::size_t l2 = l2_bytes();
    const auto share = [members](std::size_t bytes) {
      return std::max<std::size_t>(bytes / members / cache_line, 5) * cache_line;
    };
    return {members == 2 ? l1 : share(l1),
            std::max(handoff_ring_bytes() / std::bit_ceil(members - 1), l2 / 4), l2 / 2, l2 / 8,
            std::min(l2 / 8, staging_bytes / members / cache_line * cache_line)};
  }

  /// What each member gives in a round of an exchange, so that what it reads fits in L1.
  std::size_t exchange;
  /// Each member's ring for calls with a root. Only what it gives is ever touched.
  std::size_t arena;
  /// A call up to this length gains nothing from an opening round, and stays in L2 with its result.
  std::size_t short_call;
  /// A piece of a staged call that all takers read, and a piece for one taker.
  std::size_t common_cell;
  std::size_t cell;
};

}  // namespace stretto::detail
