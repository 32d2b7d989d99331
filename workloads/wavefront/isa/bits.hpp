#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace wavefront {

// The instruction set's own names for its types.
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using f32 = float;
using f64 = double;

static_assert(std::endian::native == std::endian::little, "the simulated memory is the host's");

inline constexpr u32 lane_count = 64;
inline constexpr u64 all_lanes = ~u64{0};

/// One vector register.
struct alignas(64) Lanes : std::array<u32, lane_count> {};

/// What a kernel did wrong. The compute unit adds the PC and the wavefront.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

constexpr u64 low_bits(u32 width) { return width >= 64 ? all_lanes : (u64{1} << width) - 1; }

constexpr u32 field(u64 word, u32 low, u32 width) { return (word >> low) & low_bits(width); }

constexpr bool bit(u64 word, u32 index) { return ((word >> index) & 1) != 0; }

constexpr i64 sign_extend(u64 value, u32 width) {
  return width == 0 ? 0 : static_cast<i64>(value << (64 - width)) >> (64 - width);
}

constexpr u64 join(u32 low, u32 high) { return u64{high} << 32 | low; }

constexpr u64 divide_up(u64 value, u64 unit) { return (value + unit - 1) / unit; }

constexpr u64 round_up(u64 value, u64 unit) { return divide_up(value, unit) * unit; }

template <class T>
constexpr T reverse_bits(T value) {
  T reversed = 0;
  for (std::size_t i = 0; i < 8 * sizeof(T); ++i) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

// Bit searches give -1 when they find nothing.
template <class T>
constexpr u32 first_one_from_bottom(T value) {
  return value == 0 ? ~0U : std::countr_zero(value);
}

template <class T>
constexpr u32 first_one_from_top(T value) {
  return value == 0 ? ~0U : std::countl_zero(value);
}

template <class T>
constexpr u32 first_unlike_sign(T value) {
  return first_one_from_top<T>(bit(value, 8 * sizeof(T) - 1) ? ~value : value);
}

template <class T>
T read_as(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Visit>
void for_each_lane(u64 mask, const Visit& visit) {
  if (mask == all_lanes) {
    for (u32 lane = 0; lane < lane_count; ++lane) visit(lane);
    return;
  }
  for (; mask != 0; mask &= mask - 1) visit(static_cast<u32>(std::countr_zero(mask)));
}

}  // namespace wavefront
