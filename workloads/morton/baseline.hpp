// The tree by std::sort and plain serial loops, straight from its definition. The benchmark times
// it, and the tests compare with it, so it shares nothing with the library.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace morton::baseline {

using Numbers = std::vector<std::uint64_t>;

struct Tree {
  Numbers codes;
  Numbers index_map;
  Numbers leaf_codes;
  Numbers left;
  Numbers range_end;
};

inline Numbers index_map(const Numbers& sorted, int level) {
  Numbers starts;
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    if (i == 0 || sorted[i] != sorted[i - 1]) starts.push_back(i);
  }
  const auto gap = [&](std::size_t i) {
    if (i == 0 || i == starts.size()) return -1;
    return std::countl_zero(sorted[starts[i]] ^ sorted[starts[i - 1]]);
  };
  for (int round = 0; round < level; ++round) {
    Numbers survivors{0};
    survivors.reserve(starts.size() + 2);
    for (std::size_t i = 1; i < starts.size(); ++i) {
      if (gap(i) <= gap(i - 1) || gap(i) <= gap(i + 1)) survivors.push_back(starts[i]);
    }
    starts.swap(survivors);
  }
  starts.insert(starts.end(), {sorted.size(), 0});
  return starts;
}

/// Node `own` covers the leaves from `first` to `last`.
inline void split(Tree& tree, std::size_t own, std::size_t first, std::size_t last) {
  if (first == last) return;
  const std::uint64_t bit = std::bit_floor(tree.leaf_codes[first] ^ tree.leaf_codes[last]);
  const std::uint64_t* codes = tree.leaf_codes.data();
  const auto is_left = [&](std::uint64_t code) { return (code & bit) == 0; };
  const std::size_t right = std::partition_point(codes + first, codes + last, is_left) - codes;
  tree.left[own] = right - 1;
  tree.range_end[own] = own == first ? last : first;
  split(tree, right - 1, first, right - 1);
  split(tree, right, right, last);
}

inline Tree build(Numbers codes, int level) {
  Tree tree;
  tree.codes = std::move(codes);
  std::sort(tree.codes.begin(), tree.codes.end());
  tree.index_map = index_map(tree.codes, level);
  const std::size_t leaves = tree.index_map.size() - 2;
  tree.leaf_codes.resize(leaves);
  for (std::size_t i = 0; i < leaves; ++i) tree.leaf_codes[i] = tree.codes[tree.index_map[i]];
  tree.left.resize(leaves - 1);
  tree.range_end.resize(leaves - 1);
  split(tree, 0, 0, leaves - 1);
  return tree;
}

}  // namespace morton::baseline
