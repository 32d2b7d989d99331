#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "workloads/wavefront/isa/bits.hpp"

// Half precision is computed in f64 and rounded once, which stretto::f16, made from f32, cannot do.
namespace wavefront {

inline f64 from_half(u32 bits) {
  const int exponent = static_cast<int>(field(bits, 10, 5));
  const u32 fraction = field(bits, 0, 10);
  f64 magnitude = fraction == 0 ? HUGE_VAL : std::numeric_limits<f64>::quiet_NaN();
  if (exponent == 0) magnitude = fraction * 0x1p-24;
  if (exponent > 0 && exponent < 31) magnitude = (fraction + 1024) * 0x1p-25 * (1U << exponent);
  return bit(bits, 15) ? -magnitude : magnitude;
}

inline u16 to_half(f64 value, bool truncates = false) {
  const u32 sign = std::signbit(value) ? 0x8000 : 0;
  const f64 magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 0x1p16) return sign | (truncates && !std::isinf(value) ? 0x7BFF : 0x7C00);
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  const f64 units = std::ldexp(magnitude, 10 - exponent);
  return sign | (((exponent + 14) << 10) + static_cast<u32>(truncates ? units : std::rint(units)));
}

}  // namespace wavefront
