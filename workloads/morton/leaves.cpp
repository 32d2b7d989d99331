#include "workloads/morton/phases.hpp"

namespace morton {
namespace {

steps::LeafSum extended(Context& context, const steps::LeafPoints& in, const steps::LeafSum& sum,
                        Index from, Index to) {
  auto state = context.post(std::span(&sum, 1));
  context.engine().for_each(1, steps::ExtendLeaf{in, from, to, state.data()});
  return context.fetch(state.data());
}

/// A rank's last leaf may go on through any number of ranks. Its sum follows it, and then returns.
void finish_last_leaf(Context& context, const steps::LeafPoints& in, Array<Moments>& moments) {
  const int rank = context.rank();
  const bool has_leaves = in.leaves != 0;
  const bool is_last = rank + 1 == context.size();
  std::array<steps::LeafSum, 1> arrived;
  std::array<steps::LeafSum, 1> leaving;
  std::optional<stretto::Request> sending;
  const auto send = [&](const steps::LeafSum& sum) {
    leaving[0] = sum;
    if (is_last) return;
    context.communicate([&](auto& comm) { sending = comm.async().send(leaving, rank + 1); });
  };

  if (has_leaves) send(extended(context, in, {}, context.fetch(in.starts + in.leaves - 1), in.end));
  if (rank > 0) context.communicate([&](auto& comm) { comm.recv(arrived, rank - 1); });
  const steps::LeafSum passed =
      extended(context, in, arrived[0], in.first, has_leaves ? context.fetch(in.starts) : in.end);
  if (!has_leaves) send(passed);
  if (sending) context.communicate([&](auto& /*comm*/) { sending->wait(); });

  struct Passage {
    Index leaves;
    Moments sum;
  };
  const auto passages = context.all_gather(Passage{in.leaves, passed.total()});
  if (!has_leaves || is_last) return;
  const auto end = std::find_if(passages.begin() + rank + 1, passages.end() - 1,
                                [](const Passage& passage) { return passage.leaves != 0; });
  context.engine().post(moments.data() + in.leaves - 1, &end->sum, sizeof(Moments));
}

}  // namespace

void sum_leaves(Context& context, Tree& tree) {
  const Context::Timer timer(context, "leaf sums");
  auto blocks = context.allocate<Moments>(tree.positions.size / steps::block_size + 2);
  const steps::LeafPoints in{tree.points.data(),    tree.positions.first, tree.positions.end(),
                             tree.index_map.data(), tree.leaves.size,     blocks.data()};
  tree.leaf_moments = context.allocate<Moments>(in.leaves);
  context.engine().for_each(blocks.size(), steps::SumBlocks{in});
  context.engine().for_each(in.leaves, steps::SumLeaves{in, tree.leaf_moments.data()});
  if (context.size() > 1) finish_last_leaf(context, in, tree.leaf_moments);
}

}  // namespace morton
