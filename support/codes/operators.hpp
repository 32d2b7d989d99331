// The one table of operators. The table of kernels says to which types each applies.
#pragma once

#include <string_view>

#include "stretto/codes.h"
#include "support/codes/table.hpp"

namespace stretto::detail {

struct OperatorRow {
  enum Trait : unsigned {
    has_scan = 1U << 0,
    commutes = 1U << 1,
    /// The GPU kernels compute it. Without this, GPU buffers are reduced on the host.
    runs_on_gpu = 1U << 2,
    /// Each operand is multiplied by the call's factor first.
    has_factor = 1U << 3,
    /// Each operand is multiplied by its own rank's weight first. No signature holds a weight.
    has_weight = 1U << 4,
  };

  unsigned code = 0;
  std::string_view name = "unknown";
  unsigned traits = 0;

  [[nodiscard]] constexpr bool has(Trait trait) const { return (traits & trait) != 0; }
};

inline constexpr auto operator_rows = [] {
  using enum OperatorRow::Trait;
  constexpr unsigned usual = has_scan | commutes | runs_on_gpu;
  return std::to_array<OperatorRow>({
      {STRETTO_NO_OP, "none", usual},
      {STRETTO_SUM, "sum", usual},
      {STRETTO_PRODUCT, "product", usual},
      {STRETTO_MIN, "min", usual},
      {STRETTO_MAX, "max", usual},
      {STRETTO_AVERAGE, "average", commutes | runs_on_gpu},
      {STRETTO_SCALED_SUM, "scaled_sum", usual | has_factor},
      {STRETTO_BIT_AND, "bit_and", usual},
      {STRETTO_BIT_OR, "bit_or", usual},
      {STRETTO_BIT_XOR, "bit_xor", usual},
      {STRETTO_LOGICAL_AND, "logical_and", usual},
      {STRETTO_LOGICAL_OR, "logical_or", usual},
      {STRETTO_LOGICAL_XOR, "logical_xor", usual},
      {STRETTO_USER_OP, "a user's function", has_scan},
      {STRETTO_WEIGHTED_SUM, "weighted_sum", usual | has_weight},
      {STRETTO_WEIGHTED_SUM_AT, "weighted_sum", usual | has_weight},
  });
}();
static_assert(is_indexed_by_code(operator_rows));

constexpr const OperatorRow& operator_of(unsigned code) { return row_of(operator_rows, code); }

}  // namespace stretto::detail
