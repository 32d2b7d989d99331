// Copies between buffers and shared memory. Only libstretto has them, not its modules.
//
// On some processors memcpy is four times slower when its two ends are misaligned with each other.
#pragma once

#include <cstdint>

#include "support/bytes.hpp"

namespace stretto::detail {

/// Below this, memcpy is a plain vector loop too.
inline constexpr std::size_t long_copy_bytes = 2 * kib;

/// With `streaming` the target bypasses the cache, and is written before any later store.
void copy_long(void* to, const void* from, std::size_t bytes, bool streaming);

/// memcpy, without a call for up to 16 bytes. The two ranges are the same, or do not overlap.
[[gnu::always_inline]] inline void copy_short(void* to, const void* from, std::size_t bytes) {
  const auto copy_ends = [&]<class Word>(Word first, Word last) {
    std::memcpy(&first, from, sizeof first);
    std::memcpy(&last, offset_by(from, bytes - sizeof last), sizeof last);
    std::memcpy(to, &first, sizeof first);
    std::memcpy(offset_by(to, bytes - sizeof last), &last, sizeof last);
  };
  if (bytes - 8 <= 8) return copy_ends(std::uint64_t{}, std::uint64_t{});
  if (bytes - 4 < 4) return copy_ends(std::uint32_t{}, std::uint32_t{});
  copy_bytes(to, from, bytes);
}

/// The two ranges are the same, or do not overlap.
[[gnu::always_inline]] inline void copy_data(void* to, const void* from, std::size_t bytes,
                                             bool streaming = false) {
  if (to == from) return;
  bytes < long_copy_bytes ? copy_short(to, from, bytes) : copy_long(to, from, bytes, streaming);
}

/// Copies `cell` to `target` and `source` to `cell`, in one pass. The cell's lines come from
/// another core, and refilling each as it arrives hides that wait.
void relay(void* target, void* cell, const void* source, std::size_t bytes, bool streaming);

}  // namespace stretto::detail
