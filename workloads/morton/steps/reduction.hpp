// From sorted codes to leaves.
//
// A start is a position whose code differs from the one before, and its gap is the number of
// leading bits that the two share. A round removes the starts whose gaps exceed both neighbours'.
// The next start's gap is the smaller one, so it stays as it was: rounds need the gaps, and never
// the codes.
#pragma once

#include "workloads/morton/steps/primitives.hpp"

namespace morton::steps {

/// A position, above a byte that holds its gap plus one. 0 is the gap before and after all codes.
using Start = Index;

MORTON_SHARED inline Index position_of(Start start) { return start >> 8; }
MORTON_SHARED inline unsigned gap_of(Start start) { return start & 0xff; }

struct SplitTable {
  const Code* codes;
  Index first_position;
  Code code_before;
  Index* fault;

  MORTON_SHARED Start operator()(std::size_t i) const {
    const Index position = first_position + i;
    if (position == 0) return 0;
    const Code before = i == 0 ? code_before : codes[i - 1];
    if (codes[i] < before) report(fault, i);
    const Code difference = codes[i] ^ before;
    const Start start = position << 8 | (leading_zeros(difference | 1) + 1);
    return start | -Start{difference == 0};
  }
};

struct Round {
  const Start* starts;
  std::size_t size;
  Start before;
  Start after;

  MORTON_SHARED Start operator()(std::size_t i) const {
    const unsigned left = gap_of(i == 0 ? before : starts[i - 1]);
    const unsigned right = gap_of(i + 1 == size ? after : starts[i + 1]);
    const bool is_removed = gap_of(starts[i]) > (left > right ? left : right);
    // No branch could predict this. All ones is `none`.
    return starts[i] | -Start{is_removed};
  }
};

struct IndexMap {
  const Start* starts;
  Index* map;

  MORTON_SHARED void operator()(std::size_t i) const { map[i] = position_of(starts[i]); }
};

}  // namespace morton::steps
