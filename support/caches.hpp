// The sizes from which thresholds follow.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "support/bytes.hpp"

namespace stretto::detail {

/// What different cores write is kept this far apart. Some Arm processors have lines of 128 bytes.
#ifdef __aarch64__
inline constexpr std::size_t widest_line = 2 * cache_line;
#else
inline constexpr std::size_t widest_line = cache_line;
#endif

/// One core's caches. Each size is a power of two, within bounds that also cover a system that
/// reports none.
class alignas(8) Caches {
 public:
  constexpr Caches() : Caches(0, 0, 0, false) {}
  constexpr Caches(std::size_t l1, std::size_t l2, std::size_t l3, bool is_xeon)
      : is_intel_server_(is_xeon && l2 >= mib ? 1 : 0),
        l1_kib_(kib_within(l1, 32 * kib, 64 * kib)),
        l2_kib_(kib_within(l2, 256 * kib, mib)),
        // Some systems report a socket's total, of which one core reaches a part.
        l3_kib_(kib_within(l3, 16 * mib, 32 * mib)) {}

  [[nodiscard]] std::size_t l1_bytes() const { return l1_kib_ * kib; }
  [[nodiscard]] std::size_t l2_bytes() const { return l2_kib_ * kib; }

  /// In Xeons with an L2 of 1 MiB or more the last cache is hardly faster than memory, and stores
  /// wait long for their lines unless those are claimed ahead.
  [[nodiscard, gnu::always_inline]] bool is_intel_server() const { return is_intel_server_ != 0; }

  /// Outputs this long bypass the cache, since two ranks' inputs and outputs would fill it.
  [[nodiscard]] std::size_t streaming_bytes() const {
    return is_intel_server() ? 2 * l2_bytes() : l3_kib_ * kib / 4;
  }

 private:
  static constexpr std::uint16_t kib_within(std::size_t bytes, std::size_t least,
                                            std::size_t most) {
    return static_cast<std::uint16_t>(std::clamp(std::bit_floor(bytes), least, most) / kib);
  }

  std::uint16_t is_intel_server_;
  std::uint16_t l1_kib_;
  std::uint16_t l2_kib_;
  std::uint16_t l3_kib_;
};

/// Set when this process first shares memory with another rank. Only speed depends on it.
inline constinit std::atomic<Caches> host_caches{Caches()};

[[gnu::always_inline]] inline Caches caches() {
  return host_caches.load(std::memory_order_relaxed);
}
[[gnu::always_inline]] inline bool is_intel_server() { return caches().is_intel_server(); }
inline std::size_t streaming_bytes() { return caches().streaming_bytes(); }

/// A ring that one core writes and another reads. By the time the writer comes round, the lines
/// have left the reader's L2, and need not be taken back.
inline std::size_t one_way_ring_bytes() { return std::min(2 * caches().l2_bytes(), mib); }

}  // namespace stretto::detail
