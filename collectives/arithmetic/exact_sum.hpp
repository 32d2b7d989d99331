#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "stretto/codes.h"
#include "support/exact_terms.hpp"

namespace stretto::detail {

/// What an ExactAccumulator holds: a fixed-point number that is wide enough for any sum of products
/// of doubles. Its digits are signed and stand for 60 bits each. A digit may outgrow those by two
/// bits before it is carried, so a merge is one vector addition, and a change of sign disturbs no
/// distant digit.
struct [[gnu::may_alias]] ExactSum {
  static constexpr int digit_bits = 60;
  static constexpr int digit_count = STRETTO_EXACT_WORDS - 1;

  /// Digits stay this near to zero, so that adding another, or a part of a term, cannot overflow.
  static constexpr std::int64_t room = std::int64_t{1} << 61U;

  static constexpr bool has_room(std::int64_t digit) { return digit >= -room && digit < room; }

  void note(unsigned seen) { flags |= seen; }

  void add(std::int64_t value, int position) {
    const unsigned index = static_cast<unsigned>(position) / digit_bits;
    const unsigned shift = static_cast<unsigned>(position) % digit_bits;
    const std::uint64_t low = static_cast<std::uint64_t>(value) << shift << 4U >> 4U;
    digits[index] = wrapping_sum(digits[index], static_cast<std::int64_t>(low));
    digits[index + 1] = wrapping_sum(digits[index + 1], value >> (digit_bits - shift));
    carry_from(index);
    for (unsigned next = index + 1; next + 1 < digit_count && !has_room(digits[next]); ++next)
      carry_from(next);
  }

  /// Leaves that digit within 2^59 of zero.
  void carry_from(unsigned index) {
    const std::int64_t carry = ((digits[index] >> (digit_bits - 1)) + 1) >> 1;
    digits[index] = digits[index] << 4 >> 4;
    digits[index + 1] = wrapping_sum(digits[index + 1], carry);
  }

  /// Only an accumulator that was never cleared, or has had too many terms, can overflow.
  static constexpr std::int64_t wrapping_sum(std::int64_t a, std::int64_t b) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  }

  /// The bits of the nearest float or double. It uses no floating-point arithmetic.
  template <class T>
  [[nodiscard]] T round() const;

  std::uint64_t flags = 0;
  std::array<std::int64_t, digit_count> digits{};
};

// These are in exact_kernels.cpp.

/// Adds each x[i], or each x[i] * y[i] if there is a `y`. `type` is STRETTO_F64 or STRETTO_F32.
void add_from_host(ExactSum& sum, stretto_type type, const void* x, const void* y,
                   std::size_t count);

/// Of arrays of ExactSum, at any alignment. `result` may be an operand.
void merge_exact_sums(const void* left, const void* right, void* result, std::size_t count);

}  // namespace stretto::detail
