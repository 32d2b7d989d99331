// The sizes from which thresholds follow. Each is a power of two, within bounds that also cover a
// system that reports none.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "support/bytes.hpp"

namespace stretto::detail {

inline std::size_t cache_bytes(int level, std::size_t least, std::size_t most) {
  return std::clamp(std::bit_floor(static_cast<std::size_t>(std::max(sysconf(level), 0L))), least,
                    most);
}

inline std::size_t l1_bytes() { return cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 * kib, 64 * kib); }
inline std::size_t l2_bytes() { return cache_bytes(_SC_LEVEL2_CACHE_SIZE, 256 * kib, mib); }

#ifdef __x86_64__
inline const bool has_intel_server_cores =
    (__builtin_cpu_init(), __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f"));
#else
inline constexpr bool has_intel_server_cores = false;
#endif

/// In Intel's servers the last cache is hardly faster than memory, and stores wait long for their
/// lines unless those are claimed ahead.
inline bool is_intel_server() { return has_intel_server_cores; }

/// A ring that one core writes and another reads. By the time the writer comes round, the lines
/// have left the reader's L2, and need not be taken back.
inline std::size_t one_way_ring_bytes() { return std::min(2 * l2_bytes(), mib); }

/// Outputs this long bypass the cache, since two ranks' inputs and outputs would fill it.
inline std::size_t streaming_bytes() {
  // Some systems report a socket's total, of which one core reaches a part.
  static const std::size_t bytes = is_intel_server()
                                       ? 2 * l2_bytes()
                                       : cache_bytes(_SC_LEVEL3_CACHE_SIZE, 16 * mib, 32 * mib) / 4;
  return bytes;
}

}  // namespace stretto::detail
