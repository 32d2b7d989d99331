// The promised orders of reductions and of scans.
#pragma once

#include "support/promised_order.hpp"

namespace stretto::detail {

/// `left_subtree` for the `ranks` (two or more) that one result of a scan covers. Its right operand
/// is a perfect tree of the last of them.
constexpr std::size_t left_subtree_of_scan(std::size_t ranks) {
  return ranks - std::bit_floor(ranks - 1);
}

}  // namespace stretto::detail
