#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "stretto/codes.h"

namespace stretto {

/// IEEE 754 binary16, for storage. Conversion from float rounds to nearest even.
struct STRETTO_EXPORT f16 {
  f16() = default;
  explicit f16(float value) noexcept;
  explicit operator float() const noexcept;

  std::uint16_t bits;
};

/// The upper half of a float, for storage. Conversion from float rounds to nearest even.
struct STRETTO_EXPORT bf16 {
  bf16() = default;
  explicit bf16(float value) noexcept;
  explicit operator float() const noexcept;

  std::uint16_t bits;
};

/// OCP's 8-bit float with 3 bits of fraction and no infinity, for storage: PyTorch's float8_e4m3fn.
/// Conversion from float rounds to nearest even, and gives 448 for all that is larger.
struct STRETTO_EXPORT f8_e4m3 {
  f8_e4m3() = default;
  explicit f8_e4m3(float value) noexcept;
  explicit operator float() const noexcept;

  std::uint8_t bits;
};

/// OCP's 8-bit float with 2 bits of fraction, for storage: PyTorch's float8_e5m2. Conversion from
/// float rounds to nearest even, and gives 57344 for all that is larger but finite.
struct STRETTO_EXPORT f8_e5m2 {
  f8_e5m2() = default;
  explicit f8_e5m2(float value) noexcept;
  explicit operator float() const noexcept;

  std::uint8_t bits;
};

/// For `min` and `max`, which keep the winner's place. Of equal values the lowest place wins. T is
/// a float, a double, or a signed integer of 32 or 64 bits.
template <class T>
struct WithPlace {
  T value;
  std::int64_t place;

  bool operator==(const WithPlace&) const = default;
};
template <class T, class Place>
WithPlace(T, Place) -> WithPlace<T>;

inline constexpr int any_source = -1;
/// A peer that is not there, as beyond the edge of a domain. A message to it is dropped, and one
/// from it is empty and comes at once.
inline constexpr int null_rank = STRETTO_NULL_RANK;
inline constexpr int any_tag = -1;

/// Describes a received message.
struct Status {
  int source = any_source;
  int tag = any_tag;
  /// In elements of the receiving buffer.
  std::size_t count = 0;
};

/// Where each rank's block lies in a buffer, in elements. With no offsets they lie end to end.
struct Blocks {
  std::span<const std::size_t> counts;
  std::span<const std::size_t> offsets = {};
};

}  // namespace stretto
