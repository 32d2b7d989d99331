#include "collectives/arithmetic/exact_sum.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

namespace stretto::detail {
namespace {

__extension__ using Uint128 = unsigned __int128;

/// The leading part of a sum's magnitude: `bits` at `position`, and whether anything lies below.
struct Leading {
  Uint128 bits = 0;
  int position = 0;
  bool has_more = false;
  bool is_negative = false;
};

/// It has more than 60 bits unless it is the whole magnitude.
Leading leading_part(const ExactSum& sum) {
  constexpr int width = ExactSum::digit_bits;
  int first = 0;
  int end = ExactSum::digit_count;
  const auto four_are_zero = [&](int i) {
    return (sum.digits[i] | sum.digits[i + 1] | sum.digits[i + 2] | sum.digits[i + 3]) == 0;
  };
  while (first + 4 <= end && four_are_zero(first)) first += 4;
  while (first + 4 <= end && four_are_zero(end - 4)) end -= 4;
  while (first < end && sum.digits[first] == 0) ++first;
  while (first < end && sum.digits[end - 1] == 0) --end;

  // The digits of the sum times `sign`, none negative but perhaps the one that is added on top.
  std::array<std::int64_t, ExactSum::digit_count + 1> digits;
  const auto normalize = [&](std::int64_t sign) {
    std::int64_t carry = 0;
    for (int i = first; i < end; ++i) {
      const auto term = static_cast<std::int64_t>(static_cast<std::uint64_t>(sum.digits[i]) * sign);
      const std::int64_t digit = ExactSum::wrapping_sum(term, carry);
      digits[i] = digit & ((std::int64_t{1} << width) - 1);
      carry = digit >> width;
    }
    return digits[end] = carry;
  };
  Leading leading{.is_negative = normalize(1) < 0};
  if (leading.is_negative) normalize(-1);

  int top = end;
  while (top > first && digits[top] == 0) --top;
  leading.bits = static_cast<std::uint64_t>(digits[top]);
  if (top > first) leading.bits = leading.bits << width | static_cast<std::uint64_t>(digits[--top]);
  leading.position = top * width;
  leading.has_more =
      std::any_of(&digits[first], &digits[top], [](std::int64_t digit) { return digit != 0; });
  return leading;
}

int width_of(Uint128 bits) {
  const auto high = static_cast<std::uint64_t>(bits >> 64U);
  return static_cast<int>(high != 0 ? 64 + std::bit_width(high)
                                    : std::bit_width(static_cast<std::uint64_t>(bits)));
}

/// The encoding of the nearest T to a magnitude other than zero.
template <class T>
std::uint64_t encode_nearest(const Leading& leading) {
  using Limits = std::numeric_limits<T>;
  constexpr int position_of_smallest = position_of_one + Limits::min_exponent - Limits::digits;
  constexpr std::uint64_t infinite_exponent = 2 * Limits::max_exponent - 1;
  const int last_place =
      std::max(leading.position + width_of(leading.bits) - Limits::digits, position_of_smallest);
  const int dropped = last_place - leading.position;
  if (dropped >= 128) return 0;

  auto mantissa =
      static_cast<std::uint64_t>(dropped > 0 ? leading.bits >> dropped : leading.bits << -dropped);
  if (dropped > 0) {
    const Uint128 half = Uint128{1} << (dropped - 1);
    const Uint128 rest = leading.bits & (2 * half - 1);
    if (rest > half || (rest == half && (leading.has_more || mantissa % 2 == 1))) ++mantissa;
  }
  // The mantissa's leading bit adds one to the exponent, and so does a carry out of it.
  const auto scale = std::min<std::uint64_t>(last_place - position_of_smallest, infinite_exponent);
  return std::min((scale << (Limits::digits - 1)) + mantissa,
                  infinite_exponent << (Limits::digits - 1));
}

}  // namespace

template <class T>
T ExactSum::round() const {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr unsigned infinities = has_plus_infinity | has_minus_infinity;
  if ((flags & has_nan) != 0 || (flags & infinities) == infinities) return Limits::quiet_NaN();
  if ((flags & has_plus_infinity) != 0) return Limits::infinity();
  if ((flags & has_minus_infinity) != 0) return -Limits::infinity();
  if (flags == has_minus_zero) return -T{0};
  const Leading leading = leading_part(*this);
  if (leading.bits == 0) return 0;
  const Bits sign = static_cast<Bits>(leading.is_negative) << (8 * sizeof(T) - 1);
  return std::bit_cast<T>(static_cast<Bits>(sign | encode_nearest<T>(leading)));
}

template double ExactSum::round() const;
template float ExactSum::round() const;

}  // namespace stretto::detail
