// What a weighted sum does to a rank's operand before the sum.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stretto/operators.hpp"

namespace stretto::detail {

/// A number in the accumulator's type, in the low bits.
enum class Weight : std::uint64_t {};

/// f32 for the narrower floats. Any other type is its own.
stretto_type accumulator_of(stretto_type type);

/// Whether `weight_from_number` can take it.
bool can_be_weight(stretto_type type, const double& number);
Weight weight_from_number(stretto_type type, const double& number);
Weight weight_from_element(stretto_type type, const void* element);

/// Null unless the operator is STRETTO_WEIGHTED_SUM_AT.
inline const void* address_of_weight(const Operator& op) {
  const void* address = nullptr;
  if (op.code == STRETTO_WEIGHTED_SUM_AT) std::memcpy(&address, &op.factor, sizeof address);
  return address;
}

/// Multiplies elements of the type, and leaves the products in the accumulator's.
void weigh(stretto_type type, Weight weight, const void* elements, void* products,
           std::size_t count);

}  // namespace stretto::detail
