// The promised arithmetic, in plain serial code that shares nothing with the library's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "stretto/operators.hpp"

namespace test {

using Bytes = std::vector<std::byte>;

/// A user's type with an odd size.
struct Triple {
  std::uint32_t a, b, c;
  bool operator==(const Triple&) const = default;
};

/// Neither commutative nor associative, so any other tree gives another result.
inline Triple tangle(const Triple& left, const Triple& right) {
  return {left.a * 31 + right.b, left.b * right.c + 7, (left.c ^ right.a) * 2654435761U + right.c};
}

inline constexpr stretto::Operator user_op{STRETTO_USER_OP};

/// STRETTO_OPAQUE stands for Triple.
std::size_t size_of(stretto_type type);
std::vector<stretto_type> all_types();
std::vector<stretto::Operator> operators_for(stretto_type type);
/// By value and by address, or none. Here the factor of either is what `weight_of` starts from.
std::vector<stretto::Operator> weighted_sums_for(stretto_type type);
double weight_of(stretto::Operator op, std::size_t rank);
/// That weight, as an element.
Bytes weight_element(stretto_type type, stretto::Operator op, std::size_t rank);

/// Of very different sizes, with zeros, limits, subnormals, infinities and NaNs among them.
Bytes random_elements(stretto_type type, std::size_t count, std::uint64_t seed);

/// From -1 to 2, so that sums and products are exact.
Bytes small_whole_floats(stretto_type type, std::size_t count, std::uint64_t seed);

Bytes reference_reduce(stretto_type type, stretto::Operator op, std::span<const Bytes> operands);
/// The last operand's result.
Bytes reference_scan(stretto_type type, stretto::Operator op, std::span<const Bytes> operands);

float decode_half(stretto_type type, std::uint16_t bits);
std::uint16_t encode_half(stretto_type type, float value);
float decode_f8(stretto_type type, std::uint8_t bits);
std::uint8_t encode_f8(stretto_type type, float value);

std::uint64_t mix(std::uint64_t value);

/// The promised order, as the documentation words it.
template <class T, class Combine>
T promised_tree(std::vector<T>& values, Combine combine) {
  std::size_t left = 1;
  while (2 * left <= values.size()) left *= 2;
  const std::size_t pairs = values.size() - left;
  for (std::size_t i = 0; i < left; ++i) {
    values[i] = i < pairs ? combine(values[2 * i], values[2 * i + 1]) : values[i + pairs];
  }
  for (; left > 1; left /= 2) {
    for (std::size_t i = 0; i < left / 2; ++i)
      values[i] = combine(values[2 * i], values[2 * i + 1]);
  }
  return values[0];
}

/// Leaves each rank's result in its place.
template <class T, class Combine>
void promised_scan(std::vector<T>& values, Combine combine) {
  for (std::size_t distance = 1; distance < values.size(); distance *= 2) {
    for (std::size_t i = values.size() - 1; i >= distance; --i) {
      values[i] = combine(values[i - distance], values[i]);
    }
  }
}

}  // namespace test
