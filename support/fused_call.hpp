#pragma once

#include <cstddef>

#include "stretto/codes.h"

namespace stretto::detail {

inline constexpr int most_fused_ranks = 32;

/// A whole collective, or a slice of one, for one kernel that reaches all the ranks' buffers. It is
/// that kernel's argument.
struct FusedCall {
  stretto_kind kind;
  stretto_type type;
  stretto_op op;
  int ranks;
  int root;
  double factor;
  std::size_t block_bytes;
  /// The bytes of each block to work on.
  std::size_t first;
  std::size_t end;
  /// Null where a rank has none.
  const char* inputs[most_fused_ranks];
  char* outputs[most_fused_ranks];
};

}  // namespace stretto::detail
