// Turns the terms of an exact sum into integers, alike on the host and on a GPU. A bit at
// *position* p is worth 2^(p - 2148), so position 0 is the product of the two smallest doubles.
//
// A sink has `add(std::int64_t value, int position)`, for values of up to 55 bits, and
// `note(ExactFlag)`.
#pragma once

#include <cstdint>

#include "support/host_or_gpu.hpp"

namespace stretto::detail {

/// What a sum has seen that no integer can hold.
enum ExactFlag : unsigned {
  has_nan = 1U << 0,
  has_plus_infinity = 1U << 1,
  has_minus_infinity = 1U << 2,
  has_minus_zero = 1U << 3,
  /// A finite term other than -0.
  has_ordinary_term = 1U << 4,
};

inline constexpr int position_of_one = 2148;
inline constexpr int position_of_smallest_double = position_of_one / 2;

/// A finite double is its mantissa times 2^scale times the smallest double.
struct DoubleParts {
  STRETTO_ON_HOST_OR_GPU explicit DoubleParts(double number) {
    std::uint64_t bits = 0;
    __builtin_memcpy(&bits, &number, sizeof bits);
    const auto exponent = static_cast<int>(bits >> 52U & 0x7ffU);
    const auto fraction = static_cast<std::int64_t>(bits << 12U >> 12U);
    is_negative = bits >> 63U != 0;
    is_finite = exponent != 0x7ff;
    is_nan = !is_finite && fraction != 0;
    mantissa = exponent == 0 ? fraction : fraction | std::int64_t{1} << 52U;
    scale = exponent == 0 ? 0 : exponent - 1;
  }

  std::int64_t mantissa;
  int scale;
  bool is_negative;
  bool is_finite;
  bool is_nan;
};

template <class Sink>
STRETTO_ON_HOST_OR_GPU void add_term(Sink& sink, double term) {
  const DoubleParts x(term);
  if (!x.is_finite)
    return sink.note(x.is_nan ? has_nan : x.is_negative ? has_minus_infinity : has_plus_infinity);
  if (x.mantissa == 0) return sink.note(x.is_negative ? has_minus_zero : has_ordinary_term);
  sink.note(has_ordinary_term);
  const std::int64_t sign = 1 - 2 * static_cast<int>(x.is_negative);
  sink.add(sign * x.mantissa, x.scale + position_of_smallest_double);
}

template <class Sink>
STRETTO_ON_HOST_OR_GPU void add_product(Sink& sink, double left, double right) {
  const DoubleParts x(left);
  const DoubleParts y(right);
  const bool is_negative = x.is_negative != y.is_negative;
  const bool has_zero = x.mantissa == 0 || y.mantissa == 0;
  if (!x.is_finite || !y.is_finite) {
    if (x.is_nan || y.is_nan || has_zero) return sink.note(has_nan);
    return sink.note(is_negative ? has_minus_infinity : has_plus_infinity);
  }
  if (has_zero) return sink.note(is_negative ? has_minus_zero : has_ordinary_term);
  sink.note(has_ordinary_term);
  // Long multiplication, with two digits to a factor.
  constexpr int half = 27;
  constexpr std::int64_t low_half = (1 << half) - 1;
  const std::int64_t sign = 1 - 2 * static_cast<int>(is_negative);
  const std::int64_t x_low = sign * (x.mantissa & low_half);
  const std::int64_t x_high = sign * (x.mantissa >> half);
  const std::int64_t y_low = y.mantissa & low_half;
  const std::int64_t y_high = y.mantissa >> half;
  const int position = x.scale + y.scale;
  sink.add(x_low * y_low, position);
  sink.add(x_low * y_high + x_high * y_low, position + half);
  sink.add(x_high * y_high, position + 2 * half);
}

}  // namespace stretto::detail
