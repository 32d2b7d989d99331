// The moments of leaves, in an order that depends on neither the ranks nor the processor.
//
// Positions form blocks of 1024, counted over all ranks. A leaf adds its points in each block from
// left to right, and then those sums from left to right. So a long leaf is summed in parallel.
#pragma once

#include "workloads/morton/steps/primitives.hpp"

namespace morton::steps {

inline constexpr Index block_size = 1024;

/// A leaf's sum so far, which the next rank can continue.
struct LeafSum {
  Moments earlier_blocks;
  Moments last_block;

  [[nodiscard]] MORTON_SHARED Moments total() const {
    Moments sum = earlier_blocks;
    sum.add(last_block);
    return sum;
  }
};

/// One rank's sorted points, and the leaves that start among them.
struct LeafPoints {
  const Point* points;
  Index first;
  Index end;
  const Index* starts;
  std::size_t leaves;
  /// From the block that holds `first`. Only those wholly in one leaf and on this rank are set.
  Moments* blocks;

  MORTON_SHARED void extend(LeafSum& sum, Index from, Index to) const {
    while (from < to) {
      if (from % block_size == 0) {
        sum = {sum.total(), {}};
        if (to - from >= block_size) {
          sum.last_block = blocks[from / block_size - first / block_size];
          from += block_size;
          continue;
        }
      }
      sum.last_block.add(points[from++ - first]);
    }
  }
};

struct SumBlocks {
  LeafPoints in;

  MORTON_SHARED void operator()(std::size_t block) const {
    const Index from = (in.first / block_size + block) * block_size;
    const Index to = from + block_size;
    if (from < in.first || to > in.end) return;
    const std::size_t next_leaf = count_below(in.starts, in.leaves, from + 1);
    if (next_leaf < in.leaves && in.starts[next_leaf] < to) return;
    Moments sum;
    for (Index position = from; position < to; ++position) sum.add(in.points[position - in.first]);
    in.blocks[block] = sum;
  }
};

struct SumLeaves {
  LeafPoints in;
  Moments* moments;

  MORTON_SHARED void operator()(std::size_t leaf) const {
    LeafSum sum;
    in.extend(sum, in.starts[leaf], leaf + 1 < in.leaves ? in.starts[leaf + 1] : in.end);
    moments[leaf] = sum.total();
  }
};

/// Runs once, for a leaf that crosses to another rank.
struct ExtendLeaf {
  LeafPoints in;
  Index from;
  Index to;
  LeafSum* sum;

  MORTON_SHARED void operator()(std::size_t /*unused*/) const {
    LeafSum extended = *sum;
    in.extend(extended, from, to);
    *sum = extended;
  }
};

}  // namespace morton::steps
