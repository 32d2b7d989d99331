// The radix tree. Each rank builds the subtrees that are wholly its own, and all ranks build the
// few nodes above them: at most 63 span any one boundary.
#include <numeric>

#include "workloads/morton/phases.hpp"

namespace morton {
namespace {

void climb(Engine& engine, const steps::Forest& forest) {
  const auto memory = engine.allocate(forest.size * sizeof(Index));
  auto* slots = static_cast<Index*>(memory.get());
  engine.for_each(forest.size, steps::Sequence{steps::none, 0, slots});
  engine.for_each(forest.size, steps::Climb{forest, slots});
}

/// A node spans ranks if its prefix is one of a neighbour's, so branches end where those do.
Array<Branch> own_branches(Context& context, const Tree& tree, const steps::Forest& forest) {
  std::vector<Code> probes{0, steps::none};
  for (int bit = 0; bit < 63; ++bit) {
    if (forest.before != steps::none) probes.push_back(((forest.before >> bit) + 1) << bit);
    if (forest.after != steps::none) probes.push_back(forest.after >> bit << bit);
  }
  auto found = count_below(context, tree.leaf_codes, probes);
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());

  const auto cuts = context.post(found);
  auto branches = context.allocate<Branch>(cuts.size() - 1);
  context.engine().for_each(branches.size(), steps::DescribeBranch{forest, tree.index_map.data(),
                                                                   cuts.data(), branches.data()});
  return context.download(std::move(branches));
}

TopTree build_top(Context& context, std::span<const Branch> own) {
  TopTree top;
  const auto counts = context.all_gather(own.size());
  for (int rank = 0; rank < context.size(); ++rank) {
    top.owners.insert(top.owners.end(), counts[rank], rank);
  }
  top.branches.resize(top.owners.size());
  context.communicate([&](auto& comm) { comm.all_gather_v(own, top.branches, {counts}); });

  std::vector<Code> codes;
  std::vector<Moments> moments;
  for (const Branch& branch : top.branches) {
    codes.push_back(branch.first_code);
    moments.push_back(branch.moments);
  }
  top.nodes.resize(codes.size() - 1);
  top.moments.resize(codes.size() - 1);
  climb(*cpu_engine(), {codes.data(), codes.size(), 0, steps::none, steps::none, top.nodes.data(),
                        moments.data(), top.moments.data()});
  return top;
}

/// This rank's nodes of the top tree, numbered by leaves instead of branches.
std::vector<steps::SpanningNode> own_spanning_nodes(const TopTree& top, int rank) {
  std::vector<steps::SpanningNode> own;
  for (Index i = 0; i < top.nodes.size(); ++i) {
    if (top.owners[i] != rank) continue;
    const Branch& near = top.branches[i];
    const Branch& far = top.branches[top.nodes[i].range_end];
    const Index left = top.branches[top.nodes[i].left].last_leaf;
    own.push_back(
        top.nodes[i].range_end < i
            ? steps::SpanningNode{near.last_leaf, {left, far.first_leaf}, top.moments[i]}
            : steps::SpanningNode{near.first_leaf, {left, far.last_leaf}, top.moments[i]});
  }
  return own;
}

}  // namespace

void link_nodes(Context& context, Tree& tree, bool has_points) {
  const Context::Timer timer(context, "tree");
  const Part& leaves = tree.leaves;
  const bool has_last_leaf = leaves.size != 0 && leaves.end() == leaves.total;
  tree.nodes = context.allocate<Node>(leaves.size - (has_last_leaf ? 1 : 0));
  if (has_points) tree.node_moments = context.allocate<Moments>(tree.nodes.size());
  const auto [before, after] = find_neighbours(context, tree.leaf_codes.data(), leaves.size);
  const steps::Forest forest{tree.leaf_codes.data(),
                             leaves.size,
                             leaves.first,
                             before.value_or(steps::none),
                             after.value_or(steps::none),
                             tree.nodes.data(),
                             tree.leaf_moments.data(),
                             tree.node_moments.data()};
  climb(context.engine(), forest);

  tree.top = build_top(context, own_branches(context, tree, forest).host());
  const auto spanning = context.post(own_spanning_nodes(tree.top, context.rank()));
  context.engine().for_each(spanning.size(), steps::SetSpanningNode{forest, spanning.data()});
}

}  // namespace morton
