#pragma once

#include <cstddef>
#include <cstdint>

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
  /// Of a weighted sum, in the accumulator's type, in the low bits.
  std::uint64_t weights[most_fused_ranks] = {};
};

struct Move {
  const char* from = nullptr;
  char* to = nullptr;
  std::size_t bytes = 0;  // with a conversion, of the wire type
  /// If set, a second move of that length. Either may overwrite what the other reads.
  const char* back_from = nullptr;
  char* back_to = nullptr;
};

/// From f32 to a wire type, or back.
enum class Conversion : unsigned char { none, narrow, widen };

inline constexpr int most_moves = 32;

/// Ranges of any lengths and alignments, for one kernel. It is that kernel's argument.
struct Moves {
  Conversion conversion;
  stretto_type wire;
  int count;
  Move at[most_moves];
};

}  // namespace stretto::detail
