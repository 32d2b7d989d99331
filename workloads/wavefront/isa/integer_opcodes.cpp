#include <algorithm>
#include <functional>
#include <limits>

#include "workloads/wavefront/isa/vector_rows.hpp"

namespace wavefront {
namespace {

using Unary = u32(u32);
using Binary = u32(u32, u32);
using Ternary = u32(u32, u32, u32);
using Carried = Flagged<u32>;

constexpr auto lesser = [](auto a, auto b) { return std::min(a, b); };
constexpr auto greater = [](auto a, auto b) { return std::max(a, b); };

constexpr i64 signed_24(u32 value) { return static_cast<i32>(value << 8) >> 8; }
constexpr i64 unsigned_24(u32 value) { return value & 0xFF'FFFF; }

template <class T>
constexpr T saturate(i64 exact) {
  return std::clamp<i64>(exact, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

/// `Exact` gives the whole result, which wraps, or saturates under the clamp bit.
template <class T, class... Sources, class Exact>
void add_saturating(const VectorRows& rows, u32 number, std::string_view name, Exact /*exact*/) {
  rows.add<T(Sources...)>(number, name, [](Sources... x) { return static_cast<T>(Exact()(x...)); })
      .saturating =
      over_lanes<T(Sources...)>([](Sources... x) { return saturate<T>(Exact()(x...)); });
}

template <class Sum, class... Sources>
void add_carrying(const VectorRows& rows, u32 number, std::string_view name) {
  rows.add<Carried(Sources...)>(number, name, Sum()).saturating =
      over_lanes<Carried(Sources...)>([](Sources... x) {
        const Carried wrapped = Sum()(x...);
        return Carried{wrapped.flag ? Sum::limit : wrapped.value, wrapped.flag};
      });
}

struct Add {
  static constexpr u32 limit = ~0U;
  Carried operator()(u32 a, u32 b, bool carry = false) const {
    const u32 sum = a + b + carry;
    return {sum, bit((a & b) | ((a | b) & ~sum), 31)};
  }
};

struct Subtract {
  static constexpr u32 limit = 0;
  Carried operator()(u32 a, u32 b, bool borrow = false) const {
    const u32 difference = a - b - borrow;
    return {difference, bit((~a & b) | ((~a | b) & difference), 31)};
  }
};

struct SubtractReversed {
  static constexpr u32 limit = 0;
  Carried operator()(u32 a, u32 b, bool borrow = false) const { return Subtract()(b, a, borrow); }
};

void add_sums_and_products(const VectorRows& rows) {
  add_carrying<Add, u32, u32>(rows, 281, "add_u32");
  add_carrying<Subtract, u32, u32>(rows, 282, "sub_u32");
  add_carrying<SubtractReversed, u32, u32>(rows, 283, "subrev_u32");
  add_carrying<Add, u32, u32, bool>(rows, 284, "addc_u32");
  add_carrying<Subtract, u32, u32, bool>(rows, 285, "subb_u32");
  add_carrying<SubtractReversed, u32, u32, bool>(rows, 286, "subbrev_u32");
  add_saturating<u16, u16, u16>(rows, 294, "add_u16", std::plus<>());
  add_saturating<u16, u16, u16>(rows, 295, "sub_u16", std::minus<>());
  add_saturating<u16, u16, u16>(rows, 296, "subrev_u16", [](i32 a, i32 b) { return b - a; });

  constexpr auto multiply_add = [](i64 a, i64 b, i64 c) { return a * b + c; };
  rows.add<u16(u16, u16)>(297, "mul_lo_u16", std::multiplies<u32>());
  add_saturating<u16, u16, u16, u16>(rows, 491, "mad_u16", multiply_add);
  add_saturating<i16, i16, i16, i16>(rows, 492, "mad_i16", multiply_add);
  add_saturating<i32, u32, u32>(rows, 262, "mul_i32_i24",
                                [](u32 a, u32 b) { return signed_24(a) * signed_24(b); });
  add_saturating<u32, u32, u32>(rows, 264, "mul_u32_u24",
                                [](u32 a, u32 b) { return unsigned_24(a) * unsigned_24(b); });
  add_saturating<i32, u32, u32, i32>(rows, 450, "mad_i32_i24", [](u32 a, u32 b, i32 c) {
    return signed_24(a) * signed_24(b) + c;
  });
  add_saturating<u32, u32, u32, u32>(rows, 451, "mad_u32_u24", [](u32 a, u32 b, u32 c) {
    return unsigned_24(a) * unsigned_24(b) + c;
  });
  rows.add<Binary>(263, "mul_hi_i32_i24",
                   [](u32 a, u32 b) { return signed_24(a) * signed_24(b) >> 32; });
  rows.add<Binary>(265, "mul_hi_u32_u24",
                   [](u32 a, u32 b) { return unsigned_24(a) * unsigned_24(b) >> 32; });
  rows.add<Binary>(645, "mul_lo_u32", std::multiplies<>());
  rows.add<Binary>(646, "mul_hi_u32", [](u64 a, u64 b) { return a * b >> 32; });
  rows.add<u32(i32, i32)>(647, "mul_hi_i32", [](i64 a, i64 b) { return a * b >> 32; });
  rows.add<Flagged<u64>(u32, u32, u64)>(488, "mad_u64_u32", [](u64 a, u64 b, u64 c) {
    return Flagged<u64>{a * b + c, a * b + c < c};
  });
  rows.add<Flagged<i64>(i32, i32, i64)>(489, "mad_i64_i32", [](i64 a, i64 b, i64 c) {
    // The flag is bit 64 of the exact sum: its sign.
    i64 sum = 0;
    const bool overflows = __builtin_add_overflow(a * b, c, &sum);
    return Flagged<i64>{sum, overflows != (sum < 0)};
  });
}

void add_bitwise(const VectorRows& rows) {
  rows.add<Binary>(275, "and_b32", std::bit_and<>());
  rows.add<Binary>(276, "or_b32", std::bit_or<>());
  rows.add<Binary>(277, "xor_b32", std::bit_xor<>());
  rows.add<Unary>(363, "not_b32", std::bit_not<>());

  constexpr auto left = [](u32 count, auto value) { return value << count % (8 * sizeof value); };
  constexpr auto right = [](u32 count, auto value) { return value >> count % (8 * sizeof value); };
  rows.add<u16(u16, u16)>(298, "lshlrev_b16", left);
  rows.add<u16(u16, u16)>(299, "lshrrev_b16", right);
  rows.add<i16(u16, i16)>(300, "ashrrev_i16", right);
  rows.add<Binary>(274, "lshlrev_b32", left);
  rows.add<Binary>(272, "lshrrev_b32", right);
  rows.add<i32(u32, i32)>(273, "ashrrev_i32", right);
  rows.add<u64(u32, u64)>(655, "lshlrev_b64", left);
  rows.add<u64(u32, u64)>(656, "lshrrev_b64", right);
  rows.add<i64(u32, i64)>(657, "ashrrev_i64", right);

  rows.add<Ternary>(456, "bfe_u32", [](u32 a, u32 b, u32 c) { return field(a, b % 32, c % 32); });
  rows.add<u32(i32, u32, u32)>(
      457, "bfe_i32", [](i32 a, u32 b, u32 c) { return sign_extend(a >> b % 32, c % 32); });
  rows.add<Ternary>(458, "bfi_b32", [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); });
  rows.add<Binary>(659, "bfm_b32", [](u32 a, u32 b) { return low_bits(a % 32) << b % 32; });
  rows.add<Ternary>(462, "alignbit_b32", [](u32 a, u32 b, u32 c) { return join(b, a) >> c % 32; });
  rows.add<Ternary>(463, "alignbyte_b32",
                    [](u32 a, u32 b, u32 c) { return join(b, a) >> 8 * (c % 4); });

  rows.add<Unary>(364, "bfrev_b32", [](u32 a) { return reverse_bits(a); });
  rows.add<Unary>(365, "ffbh_u32", [](u32 a) { return first_one_from_top(a); });
  rows.add<Unary>(366, "ffbl_b32", [](u32 a) { return first_one_from_bottom(a); });
  rows.add<Unary>(367, "ffbh_i32", [](u32 a) { return first_unlike_sign(a); });
  rows.add<Binary>(651, "bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; });
  rows.add<u32(u32, u32, LaneIndex)>(652, "mbcnt_lo_u32_b32", [](u32 a, u32 b, u32 lane) {
    return std::popcount(a & low_bits(lane)) + b;
  });
  rows.add<u32(u32, u32, LaneIndex)>(653, "mbcnt_hi_u32_b32", [](u32 a, u32 b, u32 lane) {
    return std::popcount(a & low_bits(lane) >> 32) + b;
  });
}

/// The sum of the absolute differences of fields. A mask leaves out those where `b` has 0.
constexpr i64 distance(u32 a, u32 b, u32 width, bool is_masked = false) {
  i64 sum = 0;
  for (u32 low = 0; low < 32; low += width) {
    const u32 x = field(a, low, width);
    const u32 y = field(b, low, width);
    if (!is_masked || y != 0) sum += std::max(x, y) - std::min(x, y);
  }
  return sum;
}

template <bool is_masked>
constexpr auto four_distances = [](u64 bytes, u32 reference, u64 sums) {
  u64 result = 0;
  for (u32 i = 0; i < 4; ++i) {
    const u64 sum = distance(bytes >> 8 * i, reference, 8, is_masked) + field(sums, 16 * i, 16);
    result |= (sum & 0xFFFF) << 16 * i;
  }
  return result;
};

constexpr u32 select_byte(u64 bytes, u32 selector) {
  if (selector < 8) return field(bytes, 8 * selector, 8);
  if (selector < 12) return bit(bytes, 16 * (selector - 8) + 15) ? 0xFF : 0;
  return selector == 12 ? 0 : 0xFF;
}

void add_packed(const VectorRows& rows) {
  rows.add<Ternary>(461, "lerp_u8", [](u32 a, u32 b, u32 c) {
    u32 result = 0;
    for (u32 low = 0; low < 32; low += 8) {
      result |= (field(a, low, 8) + field(b, low, 8) + field(c, low, 1)) / 2 << low;
    }
    return result;
  });
  rows.add<Ternary>(493, "perm_b32", [](u32 a, u32 b, u32 c) {
    u32 result = 0;
    for (u32 low = 0; low < 32; low += 8) {
      result |= select_byte(join(b, a), field(c, low, 8)) << low;
    }
    return result;
  });
  const auto sad = [&](u32 number, const char* name, auto exact) {
    add_saturating<u32, u32, u32, u32>(rows, number, name, exact);
  };
  sad(473, "sad_u8", [](u32 a, u32 b, u32 c) { return distance(a, b, 8) + c; });
  sad(474, "sad_hi_u8", [](u32 a, u32 b, u32 c) { return (distance(a, b, 8) << 16) + c; });
  sad(475, "sad_u16", [](u32 a, u32 b, u32 c) { return distance(a, b, 16) + c; });
  sad(476, "sad_u32", [](u32 a, u32 b, u32 c) { return distance(a, b, 32) + c; });
  sad(484, "msad_u8", [](u32 a, u32 b, u32 c) { return distance(a, b, 8, true) + c; });
  rows.add<u64(u64, u32, u64)>(485, "qsad_pk_u16_u8", four_distances<false>);
  rows.add<u64(u64, u32, u64)>(486, "mqsad_pk_u16_u8", four_distances<true>);
  rows.add<Binary>(663, "cvt_pk_u16_u32",
                   [](u32 a, u32 b) { return saturate<u16>(a) | u32{saturate<u16>(b)} << 16; });
  rows.add<u32(i32, i32)>(664, "cvt_pk_i16_i32", [](i32 a, i32 b) {
    return u16(saturate<i16>(a)) | u32(saturate<i16>(b)) << 16;
  });
}

template <class T>
void add_integer_comparisons(const VectorRows& rows, u32 first) {
  using Test = bool(T, T);
  rows.compare<Test>(first + 0, "f", [](T, T) { return false; });
  rows.compare<Test>(first + 1, "lt", std::less<>());
  rows.compare<Test>(first + 2, "eq", std::equal_to<>());
  rows.compare<Test>(first + 3, "le", std::less_equal<>());
  rows.compare<Test>(first + 4, "gt", std::greater<>());
  rows.compare<Test>(first + 5, "ne", std::not_equal_to<>());
  rows.compare<Test>(first + 6, "ge", std::greater_equal<>());
  rows.compare<Test>(first + 7, "t", [](T, T) { return true; });
}

template <class T>
void add_integer_orderings(const VectorRows& rows, u32 first_of_two, u32 first_of_three) {
  rows.add<T(T, T)>(first_of_two, "min", lesser);
  rows.add<T(T, T)>(first_of_two + 1, "max", greater);
  rows.add<T(T, T, T)>(first_of_three, "min3",
                       [](T a, T b, T c) { return lesser(lesser(a, b), c); });
  rows.add<T(T, T, T)>(first_of_three + 3, "max3",
                       [](T a, T b, T c) { return greater(greater(a, b), c); });
  rows.add<T(T, T, T)>(first_of_three + 6, "med3", [](T a, T b, T c) {
    return greater(lesser(a, b), lesser(greater(a, b), c));
  });
}

void add_moves(const VectorRows& rows) {
  constexpr auto copy = [](u32 a) { return a; };
  constexpr auto first = [](u32 a, u32) { return a; };
  rows.add<u32(u32, u32, bool)>(256, "cndmask_b32", [](u32 a, u32 b, bool c) { return c ? b : a; });
  rows.add<Unary>(321, "mov_b32", copy);
  rows.add<Unary>(374, "movreld_b32", copy, relative_result);
  rows.add<Unary>(375, "movrels_b32", copy, relative_source);
  rows.add<Unary>(376, "movrelsd_b32", copy, relative_source | relative_result);
  rows.add<Unary>(322, "readfirstlane_b32", copy).action = Action::read_first_lane;
  rows.add<Binary>(649, "readlane_b32", first).action = Action::read_lane;
  rows.add<Binary>(650, "writelane_b32", first).action = Action::write_lane;
}

}  // namespace

void add_integer_opcodes(OpcodeTable& table) {
  const VectorRows rows(table);
  add_moves(rows);
  add_sums_and_products(rows);
  add_bitwise(rows);
  add_packed(rows);
  rows.add<u16(u16, u16)>(303, "max_u16", greater);
  rows.add<i16(i16, i16)>(304, "max_i16", greater);
  rows.add<u16(u16, u16)>(305, "min_u16", lesser);
  rows.add<i16(i16, i16)>(306, "min_i16", lesser);
  add_integer_orderings<i32>(VectorRows(table, "_i32"), 268, 465);
  add_integer_orderings<u32>(VectorRows(table, "_u32"), 270, 466);
  add_integer_comparisons<i16>(VectorRows(table, "_i16"), 0xA0);
  add_integer_comparisons<u16>(VectorRows(table, "_u16"), 0xA8);
  add_integer_comparisons<i32>(VectorRows(table, "_i32"), 0xC0);
  add_integer_comparisons<u32>(VectorRows(table, "_u32"), 0xC8);
  add_integer_comparisons<i64>(VectorRows(table, "_i64"), 0xE0);
  add_integer_comparisons<u64>(VectorRows(table, "_u64"), 0xE8);
  table.push_back({Format::vop, 320, "v_nop", Unit::vector_alu, Action::nothing});
}

}  // namespace wavefront
