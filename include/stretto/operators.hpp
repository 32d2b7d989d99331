#pragma once

#include <cstdint>
#include <cstring>

#include "stretto/codes.h"

namespace stretto {

/// A built-in reduction. docs/reproducibility.md gives the arithmetic of each.
struct Operator {
  stretto_op code = STRETTO_NO_OP;
  /// For STRETTO_WEIGHTED_SUM_AT, the bits of an address.
  double factor = 1;
};

inline constexpr Operator sum{STRETTO_SUM};
inline constexpr Operator product{STRETTO_PRODUCT};
inline constexpr Operator min{STRETTO_MIN};
inline constexpr Operator max{STRETTO_MAX};
/// The sum, divided by the number of ranks; for integers, toward zero. Not for bool.
inline constexpr Operator average{STRETTO_AVERAGE};

// Integers and bool only. The logical ones give 0 or 1.
inline constexpr Operator bit_and{STRETTO_BIT_AND};
inline constexpr Operator bit_or{STRETTO_BIT_OR};
inline constexpr Operator bit_xor{STRETTO_BIT_XOR};
inline constexpr Operator logical_and{STRETTO_LOGICAL_AND};
inline constexpr Operator logical_or{STRETTO_LOGICAL_OR};
inline constexpr Operator logical_xor{STRETTO_LOGICAL_XOR};

/// Multiplies each operand by `factor`, then sums. Floating point only; one factor on all ranks.
constexpr Operator scaled_sum(double factor) { return {STRETTO_SCALED_SUM, factor}; }

/// Multiplies this rank's operand by `weight`, then sums. Each rank has its own weight. For
/// integers it must be a whole number, and products wrap. Not for bool.
constexpr Operator weighted_sum(double weight) { return {STRETTO_WEIGHTED_SUM, weight}; }

/// The same, with a weight that is read when the call runs: one element of the buffers' type, in
/// host or GPU memory.
template <class T>
Operator weighted_sum(const T* weight) {
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(weight);
  Operator op{STRETTO_WEIGHTED_SUM_AT};
  std::memcpy(&op.factor, &address, sizeof address);
  return op;
}

}  // namespace stretto
