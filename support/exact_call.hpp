#pragma once

#include <cstddef>

#include "stretto/codes.h"

namespace stretto::detail {

/// A GPU's exact sum. Each digit stands for 32 bits, and the rest of its word lets threads add to
/// it at once with no carries. The words are of the type that atomic functions take.
struct GpuDigits {
  static constexpr int bits_each = 32;
  static constexpr int count = 132;

  unsigned long long digits[count];  // in two's complement
  unsigned long long flags;
  unsigned long long finished_blocks;
};

/// The argument of the kernel that sums terms exactly.
struct ExactCall {
  /// So that no digit can overflow.
  static constexpr std::size_t most_terms = std::size_t{1} << 28U;

  stretto_type type;
  const void* x;
  const void* y;  // null unless the terms are products
  std::size_t count;
  /// On the device. All zeros before and after.
  GpuDigits* total;
  /// In pinned memory.
  GpuDigits* result;
};

}  // namespace stretto::detail
