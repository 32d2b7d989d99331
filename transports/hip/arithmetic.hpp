// One element's arithmetic on the GPU. It gives the bits that collectives/arithmetic does.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "transports/hip/hip.hpp"

#define STRETTO_ON_GPU __device__ inline __attribute__((always_inline))

namespace stretto::detail {

template <class To, class From>
STRETTO_ON_GPU To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
STRETTO_ON_GPU bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// A format turns `Stored` elements into `Lane`s to compute on, and back. Every NaN that it stores
// is the positive quiet one.

template <class T>
struct Plain {
  using Stored = T;
  using Lane = T;
  static STRETTO_ON_GPU T decode(T stored) { return stored; }
  static STRETTO_ON_GPU T encode(T value) {
    if constexpr (std::is_same_v<T, float>) {
      if (is_nan(value)) return same_bits<T>(std::uint32_t{0x7fc00000});
    } else if constexpr (std::is_same_v<T, double>) {
      if (is_nan(value)) return same_bits<T>(std::uint64_t{0x7ff8} << 48);
    }
    return value;
  }
};

struct Half {
  using Stored = std::uint16_t;
  using Lane = float;
  static STRETTO_ON_GPU float decode(Stored stored) {
    return __half2float(__ushort_as_half(stored));
  }
  static STRETTO_ON_GPU Stored encode(float value) {
    return is_nan(value) ? 0x7e00 : __half_as_ushort(__float2half_rn(value));
  }
};

struct Brain {
  using Stored = std::uint16_t;
  using Lane = float;
  static STRETTO_ON_GPU float decode(Stored stored) {
    return same_bits<float>(std::uint32_t{stored} << 16);
  }
  static STRETTO_ON_GPU Stored encode(float value) {
    const auto bits = same_bits<std::uint32_t>(value);
    return is_nan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// What the 8-bit floats share: the bits nearest to a number, or to `limit` if that is smaller.
template <int FractionBits, int Bias>
STRETTO_ON_GPU std::uint8_t round_to_byte(float value, float limit) {
  constexpr int dropped = 23 - FractionBits;
  // This float's last bit is worth the least subnormal, so a sum with it is rounded as they are.
  constexpr std::uint32_t rounder = (128 - Bias + dropped) << 23;
  const float size = fminf(fabsf(value), limit);
  const auto bits = same_bits<std::uint32_t>(size);
  const std::uint32_t magnitude =
      bits < (128 - Bias) << 23
          ? same_bits<std::uint32_t>(size + same_bits<float>(rounder)) - rounder
          : (bits - ((127 - Bias) << 23) + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >>
                dropped;
  return magnitude | (same_bits<std::uint32_t>(value) >> 24 & 0x80);
}

/// The upper half of an f16.
struct E5M2 {
  using Stored = std::uint8_t;
  using Lane = float;
  static STRETTO_ON_GPU float decode(Stored stored) { return Half::decode(stored << 8); }
  static STRETTO_ON_GPU Stored encode(float value) {
    const bool is_infinite = same_bits<std::uint32_t>(value) << 1 == 0xff000000;
    // Infinity follows the largest number.
    return is_nan(value) ? 0x7e : round_to_byte<2, 15>(value, 57344) + int{is_infinite};
  }
};

struct E4M3 {
  using Stored = std::uint8_t;
  using Lane = float;
  // In the places of an f16's fields, its own are worth 256 times less.
  static STRETTO_ON_GPU float decode(Stored stored) {
    const int magnitude = stored & 0x7f;
    return 256 * Half::decode(magnitude == 0x7f ? 0x7e00 : (stored & 0x80) << 8 | magnitude << 7);
  }
  static STRETTO_ON_GPU Stored encode(float value) {
    return is_nan(value) ? 0x7f : round_to_byte<3, 7>(value, 448);
  }
};

/// Only operators that the table of operators marks `runs_on_gpu` get here.
template <class T>
STRETTO_ON_GPU T combine(stretto_op op, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    if (op == STRETTO_PRODUCT) return a * b;
    if ((op != STRETTO_MIN && op != STRETTO_MAX) || is_nan(a) || is_nan(b)) return a + b;
    if (a != b) return (a < b) == (op == STRETTO_MIN) ? a : b;
    // Equal values differ at most in the sign of zero.
    const auto left = same_bits<Bits>(a);
    const auto right = same_bits<Bits>(b);
    return same_bits<T>(op == STRETTO_MIN ? left | right : left & right);
  } else {
    using Wrapping = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    switch (op) {
      case STRETTO_SUM:
      case STRETTO_AVERAGE:
        return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
      case STRETTO_PRODUCT:
        return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
      case STRETTO_MIN: return a < b ? a : b;
      case STRETTO_MAX: return a < b ? b : a;
      case STRETTO_BIT_AND:
      case STRETTO_LOGICAL_AND: return a & b;
      case STRETTO_BIT_OR:
      case STRETTO_LOGICAL_OR: return a | b;
      default: return a ^ b;
    }
  }
}

/// What an operand is before it meets another.
template <class T>
STRETTO_ON_GPU T lift(stretto_op op, T value, T factor) {
  if constexpr (std::is_floating_point_v<T>) {
    return value * factor;
  } else {
    const bool is_logical =
        op == STRETTO_LOGICAL_AND || op == STRETTO_LOGICAL_OR || op == STRETTO_LOGICAL_XOR;
    return is_logical ? value != 0 : combine(STRETTO_PRODUCT, value, factor);
  }
}

/// Integers round toward zero.
template <class T>
STRETTO_ON_GPU T divide(T sum, int ranks) {
  using Divisor = std::conditional_t<sizeof(T) < sizeof(int), int, T>;
  return static_cast<T>(sum / static_cast<Divisor>(ranks));
}

/// On bool, every operator is a logical one.
inline stretto_op as_logical(stretto_op op) {
  if (op == STRETTO_SUM || op == STRETTO_MAX || op == STRETTO_BIT_OR) return STRETTO_LOGICAL_OR;
  if (op == STRETTO_PRODUCT || op == STRETTO_MIN || op == STRETTO_BIT_AND)
    return STRETTO_LOGICAL_AND;
  return op == STRETTO_BIT_XOR ? STRETTO_LOGICAL_XOR : op;
}

}  // namespace stretto::detail
