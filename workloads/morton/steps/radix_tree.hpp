// The radix tree and its moments in one pass from the leaves, after Apetrei, "Fast and Simple
// Agglomerative LBVH Construction" (2014), with the nodes numbered as by Karras (2012).
#pragma once

#include "workloads/morton/steps/primitives.hpp"

namespace morton::steps {

/// One rank's leaves, and the nodes with the same indices. Methods count from its first leaf.
struct Forest {
  const Code* codes;
  std::size_t size;
  Index first_leaf;
  /// The codes of the leaves on either side, or `none`.
  Code before;
  Code after;
  Node* nodes;
  /// Both null in a tree of codes alone.
  const Moments* leaf_moments;
  Moments* node_moments;

  /// A subtree joins the neighbour that differs from it in the lower bit. False for the root.
  [[nodiscard]] MORTON_SHARED bool is_left_child(Index first, Index last) const {
    return difference(codes[last], last + 1 == size ? after : codes[last + 1]) <
           difference(codes[first], first == 0 ? before : codes[first - 1]);
  }

  [[nodiscard]] MORTON_SHARED const Moments& moments(Index root, bool is_leaf) const {
    return is_leaf ? leaf_moments[root] : node_moments[root];
  }

 private:
  MORTON_SHARED static Code difference(Code own, Code neighbour) {
    return neighbour == none ? none : own ^ neighbour;
  }
};

/// Two siblings meet in the slot of the leaf after which their parent splits. The first to come
/// leaves its far end there, and the second makes the parent and climbs on. Nodes that span ranks
/// are left unset.
struct Climb {
  Forest forest;
  /// One for each leaf, all `none`.
  Index* slots;

  MORTON_SHARED void operator()(std::size_t leaf) const {
    Index first = leaf;
    Index last = leaf;
    bool is_left = forest.is_left_child(first, last);
    while (is_left ? last + 1 < forest.size : first > 0) {
      const Index split = is_left ? last : first - 1;
      const Index far_end = exchange(slots + split, is_left ? first : last);
      if (far_end == none) return;
      first = is_left ? first : far_end;
      last = is_left ? far_end : last;
      is_left = forest.is_left_child(first, last);

      const Index own = is_left ? last : first;
      forest.nodes[own] = {forest.first_leaf + split, forest.first_leaf + (is_left ? first : last)};
      if (forest.node_moments == nullptr) continue;
      Moments sum = forest.moments(split, split == first);
      sum.add(forest.moments(split + 1, split + 1 == last));
      forest.node_moments[own] = sum;
    }
  }
};

struct DescribeBranch {
  Forest forest;
  const Index* starts;
  /// Branch i has the leaves from cuts[i] up to cuts[i + 1].
  const Index* cuts;
  Branch* branches;

  MORTON_SHARED void operator()(std::size_t i) const {
    const Index first = cuts[i];
    const Index last = cuts[i + 1] - 1;
    const Index root = forest.is_left_child(first, last) ? last : first;
    branches[i] = {
        forest.first_leaf + first,
        forest.first_leaf + last,
        forest.first_leaf + root,
        starts[first],
        forest.codes[first],
        forest.leaf_moments != nullptr ? forest.moments(root, first == last) : Moments{}};
  }
};

struct SpanningNode {
  Index index;
  Node node;
  Moments moments;
};

struct SetSpanningNode {
  Forest forest;
  const SpanningNode* spanning;

  MORTON_SHARED void operator()(std::size_t i) const {
    const Index own = spanning[i].index - forest.first_leaf;
    forest.nodes[own] = spanning[i].node;
    if (forest.node_moments != nullptr) forest.node_moments[own] = spanning[i].moments;
  }
};

}  // namespace morton::steps
