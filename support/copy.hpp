// Copies between buffers and shared memory. Only libstretto has them, not its modules.
//
// On some processors memcpy is four times slower when its two ends are misaligned with each other.
#pragma once

#include "support/bytes.hpp"

namespace stretto::detail {

/// Below this, memcpy is a plain vector loop too.
inline constexpr std::size_t long_copy_bytes = 2 * kib;

/// With `streaming` the target bypasses the cache, and is written before any later store.
void copy_long(void* to, const void* from, std::size_t bytes, bool streaming);

/// The two ranges are the same, or do not overlap.
inline void copy_data(void* to, const void* from, std::size_t bytes, bool streaming = false) {
  if (bytes < long_copy_bytes || to == from) {
    copy_bytes(to, from, bytes);
  } else {
    copy_long(to, from, bytes, streaming);
  }
}

/// Copies `cell` to `target` and `source` to `cell`, in one pass. The cell's lines come from
/// another core, and refilling each as it arrives hides that wait.
void relay(void* target, void* cell, const void* source, std::size_t bytes, bool streaming);

}  // namespace stretto::detail
