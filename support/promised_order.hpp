// The promised order of a reduction over P ranks. With q the largest power of two up to P, the
// first P - q pairs of ranks combine, and the q values left form a perfect binary tree.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace stretto::detail {

/// How many of `ranks` (two or more) form the left operand of the last combination. Each side is
/// the promised tree of its own size, so recursing on this gives the whole order.
constexpr std::size_t left_subtree(std::size_t ranks) {
  const std::size_t half = std::bit_floor(ranks) / 2;
  return half + std::min(ranks - 2 * half, half);
}

}  // namespace stretto::detail
