#pragma once

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "support/bytes.hpp"

namespace stretto::detail {

inline constexpr std::size_t staging_bytes = 512 * kib;

/// A team's thresholds, in bytes. Cores may differ, so all members take the first one's caches.
struct TeamSizes {
  static TeamSizes for_this_core(std::size_t members) {
    const auto cache = [](int level, std::size_t least, std::size_t most) {
      const auto reported = static_cast<std::size_t>(std::max(sysconf(level), 0L));
      return std::clamp(std::bit_floor(reported), least, most);
    };
    const std::size_t l1 = cache(_SC_LEVEL1_DCACHE_SIZE, 32 * kib, 64 * kib);
    const std::size_t l2 = cache(_SC_LEVEL2_CACHE_SIZE, 256 * kib, mib);
    const auto share = [members](std::size_t bytes) {
      return std::max<std::size_t>(bytes / members / cache_line, 5) * cache_line;
    };
    return {members == 2 ? l1 : share(l1), l2 / 2, l2 / 8,
            std::min(l2 / 8, staging_bytes / members / cache_line * cache_line)};
  }

  /// What each member gives in a round of an exchange, so that what it reads fits in L1.
  std::size_t exchange;
  /// The ring through which calls with a root flow. Half of L2 leaves room for the buffers.
  std::size_t arena;
  /// A piece of a staged call that all takers read, and a piece for one taker.
  std::size_t common_cell;
  std::size_t cell;
};

}  // namespace stretto::detail
