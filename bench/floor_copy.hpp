// The floor's copying, which shares no code with the library's.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bench {

enum class Stores : std::uint8_t {
  memcpy,  // the C library's choice, which for long copies is a string instruction
  vector,
  streaming,  // past the cache
};

/// to = from, or to = from + addend unless that is null. Sums have no memcpy, and use vectors.
void copy_floats(float* to, const float* from, const float* addend, std::size_t count,
                 Stores stores);

}  // namespace bench
