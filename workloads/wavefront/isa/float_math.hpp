#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "workloads/wavefront/isa/vector_rows.hpp"

// The floating-point operations that differ from the host's.
namespace wavefront {

inline f32 flushed(f32 value) {
  const auto bits = std::bit_cast<u32>(value);
  return std::bit_cast<f32>((bits & 0x7F80'0000) == 0 ? bits & 0x8000'0000 : bits);
}

/// Rounds twice, and has no denormals in any mode.
inline f32 unfused(f32 a, f32 b, f32 c) {
  return flushed(flushed(flushed(a) * flushed(b)) + flushed(c));
}

inline f64 unfused(f64 a, f64 b, f64 c) {
  const auto to_normal_half = [](f64 value) {
    const f64 rounded = from_half(to_half(value));
    return std::abs(rounded) < 0x1p-14 ? std::copysign(0., rounded) : rounded;
  };
  return to_normal_half(to_normal_half(to_normal_half(a) * to_normal_half(b)) + to_normal_half(c));
}

/// A NaN loses to a number, and -0 is below +0.
template <class T>
T float_min(T a, T b) {
  return std::isnan(a) || b < a || (a == b && std::signbit(b)) ? b : a;
}

template <class T>
T float_max(T a, T b) {
  return std::isnan(a) || b > a || (a == b && !std::signbit(b)) ? b : a;
}

inline f32 float_median(f32 a, f32 b, f32 c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return float_min(float_min(a, b), c);
  return float_max(float_min(a, b), float_min(float_max(a, b), c));
}

/// Truncates and saturates. A NaN gives 0.
template <class Integer>
Integer to_integer(f64 value) {
  using Limits = std::numeric_limits<Integer>;
  return std::isnan(value)
             ? 0
             : static_cast<Integer>(std::clamp<f64>(value, Limits::min(), Limits::max()));
}

/// The sine of `turns` whole turns, exact at the quarters.
inline f64 sine_of_turns(f64 turns) {
  const f64 reduced = std::remainder(turns, 1.);
  const f64 folded = std::abs(reduced) > 0.25 ? std::copysign(0.5, reduced) - reduced : reduced;
  return std::sin(2 * std::numbers::pi * folded);
}

inline f64 cosine_of_turns(f64 turns) {
  return sine_of_turns(0.25 - std::abs(std::remainder(turns, 1.)));
}

/// Tests the bit of `classes` for the value's class. They run from the NaNs through -inf to +inf.
template <u32 exponent_bits, u32 fraction_bits>
bool is_in_class(u64 bits, u32 classes) {
  const u32 exponent = field(bits, fraction_bits, exponent_bits);
  const u64 fraction = bits & low_bits(fraction_bits);
  const bool is_finite = exponent != low_bits(exponent_bits);
  if (!is_finite && fraction != 0) return bit(classes, field(bits, fraction_bits - 1, 1));
  u32 magnitude = is_finite ? 2 : 3;
  if (exponent == 0) magnitude = fraction != 0 ? 1 : 0;
  return bit(classes, bit(bits, exponent_bits + fraction_bits) ? 5 - magnitude : 6 + magnitude);
}

template <class T>
int biased_exponent(T value) {
  constexpr u32 fraction_bits = std::numeric_limits<T>::digits - 1;
  const auto bits = std::bit_cast<typename Lane<T>::Bits>(value);
  return static_cast<int>(field(bits, fraction_bits, 8 * sizeof(T) - 1 - fraction_bits));
}

template <class T>
inline constexpr T division_scale = static_cast<T>(sizeof(T) == 4 ? 0x1p64 : 0x1p128);

/// Division's first step: scales `value`, one of the two operands, so that no later step meets a
/// denormal. The flag says that only one operand is scaled, and the quotient must be scaled back.
template <class T>
Flagged<T> scale_for_division(T value, T denominator, T numerator) {
  using Limits = std::numeric_limits<T>;
  constexpr T scale = division_scale<T>;
  if (numerator == 0 || denominator == 0) return {Limits::quiet_NaN(), false};
  if (biased_exponent(numerator) - biased_exponent(denominator) >= Limits::max_exponent * 3 / 4) {
    return {value == denominator ? value * scale : value, true};
  }
  if (std::abs(denominator) < Limits::min()) return {value * scale, false};
  const bool is_quotient_tiny = std::abs(numerator / denominator) < Limits::min();
  if (std::abs(1 / denominator) < Limits::min()) {
    return {!is_quotient_tiny || value == denominator ? value / scale : value, is_quotient_tiny};
  }
  if (is_quotient_tiny) return {value == numerator ? value * scale : value, true};
  return {biased_exponent(numerator) <= Limits::digits ? value * scale : value, false};
}

/// Division's last multiply-add, which undoes the scaling before it rounds.
template <class T>
T finish_division(T a, T b, T quotient, bool is_scaled) {
  if (!is_scaled) return std::fma(a, b, quotient);
  const long double scale = std::abs(quotient) >= 1 ? division_scale<T> : 1 / division_scale<T>;
  // Rounding the wider sum to odd keeps the second rounding from seeing a false tie.
  const long double product = static_cast<long double>(a) * b;
  long double sum = quotient + product;
  if (const long double lost = product - (sum - quotient); lost != 0 && std::isfinite(sum)) {
    const long double ulp = std::abs(std::nextafter(sum, lost * HUGE_VALL) - sum);
    if (std::fmod(sum, 2 * ulp) == 0) sum += std::copysign(ulp, lost);
  }
  return static_cast<T>(sum * scale);
}

/// Replaces a quotient where an operand is special or the result out of range.
template <class T>
T fix_division(T quotient, T denominator, T numerator) {
  const auto is_special = [](T value) { return value == 0 || !std::isfinite(value); };
  const T exact = numerator / denominator;
  if (is_special(numerator) || is_special(denominator) || is_special(exact)) return exact;
  return std::copysign(quotient, exact);
}

/// 53 bits of 2/pi, from where they matter in reducing `angle`.
inline f64 segment_of_two_over_pi(f64 angle, u32 segment) {
  static constexpr std::array<u64, 19> fraction = {
      0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
      0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
      0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
      0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
      0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB};
  const int exponent = biased_exponent(angle);
  const u32 first = segment % 32 * 53 + std::max(exponent - 1077, 0);
  const auto word = [](u32 index) { return index < fraction.size() ? fraction[index] : 0; };
  const u64 bits = word(first / 64) << first % 64 | word(first / 64 + 1) >> 1 >> (63 - first % 64);
  return std::ldexp(static_cast<f64>(bits >> 11),
                    (exponent >= 1968 ? 128 : 0) - 53 - static_cast<int>(first));
}

}  // namespace wavefront
