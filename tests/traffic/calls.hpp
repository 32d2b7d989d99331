// Collectives on a synthetic host, with every result checked.
#pragma once

#include "tests/traffic/host.hpp"

namespace traffic {

/// On 32-bit words. Under the promised order the operator neither commutes nor associates, so any
/// other order shows. Under any order it is a sum.
struct Call {
  stretto_kind kind = STRETTO_ALL_REDUCE;
  std::size_t bytes = 8;  // of a block
  int root = 0;
  const char* algorithm = nullptr;
  bool is_in_place = false;
  bool has_wide_partials = false;  // of 64 bits, as those of f16 are twice as wide
};

struct Outcome {
  Counts counts;
  std::string algorithm;
  /// The most of one operand that was combined at once.
  std::size_t longest_piece_bytes = 0;
};

/// Makes the call so many times back to back. Throws if one fails, or a result is wrong.
Outcome make_calls(Host& host, const Call& call, int times = 1);
/// The same, once the lines that it uses are where earlier calls leave them.
Outcome make_warm_calls(Host& host, const Call& call, int times = 1);

/// The fewest bytes that any all-reduce of `bytes` in this host's order sends between its sockets.
std::size_t least_bytes_between_sockets(const Host& host, std::size_t bytes);

}  // namespace traffic
