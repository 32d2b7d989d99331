// Binomial trees: ceil(log2 P) steps, each with the whole message.
//
// The tree is the promised one, for any root. Each subtree has a holder: the root if it is inside,
// or else the subtree's first rank. Where two subtrees join, their holders are parent and child.
#include "collectives/schedules/trees.hpp"

#include "collectives/arithmetic/order.hpp"
#include "collectives/schedules/algorithms.hpp"

namespace stretto::detail {
namespace {

struct Subtree {
  int begin = 0;
  int end = 0;
  int holder = 0;
  [[nodiscard]] int size() const { return end - begin; }
  [[nodiscard]] bool contains(int position) const { return begin <= position && position < end; }
};

struct Family {
  int parent = -1;
  Subtree own;                    // the largest that this rank holds
  std::vector<Subtree> children;  // largest first
};

Family family_of(int size, int me, int root) {
  Subtree tree{0, size, root};
  Family family{-1, tree, {}};
  while (tree.size() > 1) {
    const int middle = tree.begin + static_cast<int>(left_subtree(tree.size()));
    Subtree near{tree.begin, middle, tree.begin};
    Subtree far{middle, tree.end, middle};
    (near.contains(tree.holder) ? near : far).holder = tree.holder;
    if (far.contains(me)) std::swap(near, far);
    if (tree.holder == me) {
      family.children.push_back(far);
    } else if (near.holder == me) {
      family.parent = tree.holder;
      family.own = near;
    }
    tree = near;
  }
  return family;
}

/// Data enters each host once, through its leader.
void bcast_by_host(Builder& steps, int root, Region data, std::size_t count) {
  const Placement& placement = steps.placement();
  const Peers leaders = placement.leaders(steps.rank(), root);
  if (leaders.me >= 0) tree_bcast(steps, leaders, placement.host_of(root), data, count);
  const Peers neighbours = placement.neighbours(steps.rank());
  tree_bcast(steps, neighbours, neighbours.position_of(leaders[placement.host_of(steps.rank())]),
             data, count);
}

/// `blocks` has room for the subtree that this rank holds.
void tree_gather(Builder& steps, const Family& family, Region blocks) {
  const std::size_t count = steps.shape().count;
  steps.copy(steps.input(), blocks.at((steps.rank() - family.own.begin) * count), count);
  for (const Subtree& child : family.children) {
    steps.receive(child.holder, blocks.at((child.begin - family.own.begin) * count),
                  child.size() * count);
  }
  steps.wait();
  if (family.parent >= 0) steps.send(family.parent, blocks, family.own.size() * count);
  steps.wait();
}

/// Returns the host's partial result, which its leader holds.
Region reduce_host(Builder& steps, const Peers& leaders, Region from, std::size_t count) {
  const Peers neighbours = steps.placement().neighbours(steps.rank());
  const int leader = leaders[steps.placement().host_of(steps.rank())];
  const Region partial = steps.scratch(leaders.me >= 0 ? count : 0, true);
  tree_reduce(steps, neighbours, neighbours.position_of(leader), from, partial, count);
  return partial;
}

void reduce_to(Builder& steps, int root, std::size_t first, std::size_t count) {
  const Placement& placement = steps.placement();
  if (!reduces_by_host(placement, steps.shape())) {
    tree_reduce(steps, placement.everyone(steps.rank()), root, steps.input(first),
                steps.output(first), count);
    return;
  }
  const Peers leaders = placement.leaders(steps.rank(), root);
  const Region partial = reduce_host(steps, leaders, steps.input(first), count);
  if (leaders.me >= 0) {
    tree_reduce(steps, leaders, placement.host_of(root), partial, steps.output(first), count);
  }
}

}  // namespace

void tree_bcast(Builder& steps, const Peers& peers, int root, Region data, std::size_t count) {
  const Family family = family_of(peers.size(), peers.me, root);
  if (family.parent >= 0) {
    steps.receive(peers[family.parent], data, count);
    steps.wait();
  }
  for (const Subtree& child : family.children) steps.send(peers[child.holder], data, count);
}

void tree_reduce(Builder& steps, const Peers& peers, int root, Region from, Region to,
                 std::size_t count) {
  const Family family = family_of(peers.size(), peers.me, root);
  const std::size_t room = family.children.empty() ? 0 : count;
  const Region sum = steps.scratch(room, true);
  const Region landing = steps.scratch(room, true);
  Region mine = from;
  for (std::size_t i = family.children.size(); i-- > 0;) {
    const Subtree& child = family.children[i];
    Region theirs = landing;
    if (child.size() == 1 && !from.partial) theirs = {landing.offset, from.element_bytes};
    steps.receive(peers[child.holder], theirs, count);
    steps.wait();
    const Region target = i == 0 && peers.me == root ? to : sum;
    const bool is_left = child.begin < peers.me;
    steps.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, count);
    mine = target;
  }
  if (peers.size() == 1) steps.reduce({from}, to, count);
  if (family.parent >= 0) steps.send(peers[family.parent], mine, count);
  steps.wait();
}

void tree_signal(Builder& steps, const Peers& peers, bool upwards) {
  const Family family = family_of(peers.size(), peers.me, 0);
  std::vector<int> before;
  std::vector<int> after;
  before.reserve(family.children.size());
  for (const Subtree& child : family.children) before.push_back(peers[child.holder]);
  if (family.parent >= 0) after.push_back(peers[family.parent]);
  if (!upwards) std::swap(before, after);
  for (const int peer : before) steps.expect_signal(peer);
  steps.wait();
  for (const int peer : after) steps.signal(peer);
}

void all_reduce_by_host(Builder& steps, AllReduce* all_reduce, Region from, Region to,
                        std::size_t count) {
  const Placement& placement = steps.placement();
  if (!reduces_by_host(placement, steps.shape())) {
    all_reduce(steps, placement.everyone(steps.rank()), from, to, count);
    return;
  }
  const Peers leaders = placement.leaders(steps.rank(), 0);
  const Region partial = reduce_host(steps, leaders, from, count);
  if (leaders.me >= 0) all_reduce(steps, leaders, partial, to, count);
  tree_bcast(steps, placement.neighbours(steps.rank()), 0, to, count);
}

void binomial_bcast(Builder& steps) {
  bcast_by_host(steps, steps.shape().root, steps.output(), steps.shape().count);
}

void binomial_scatter(Builder& steps) {
  const std::size_t count = steps.shape().count;
  const Family family = family_of(steps.size(), steps.rank(), steps.shape().root);
  Region blocks = steps.input();
  if (family.parent >= 0) {
    blocks = steps.scratch(family.own.size() * count, false);
    steps.receive(family.parent, blocks, family.own.size() * count);
    steps.wait();
  }
  for (const Subtree& child : family.children) {
    steps.send(child.holder, blocks.at((child.begin - family.own.begin) * count),
               child.size() * count);
  }
  steps.copy(blocks.at((steps.rank() - family.own.begin) * count), steps.output(), count);
}

void binomial_gather(Builder& steps) {
  const Family family = family_of(steps.size(), steps.rank(), steps.shape().root);
  tree_gather(steps, family,
              family.parent < 0 ? steps.output()
                                : steps.scratch(family.own.size() * steps.shape().count, false));
}

void binomial_all_gather(Builder& steps) {
  const std::size_t count = steps.shape().count;
  const Family family = family_of(steps.size(), steps.rank(), 0);
  tree_gather(steps, family, steps.output(family.own.begin * count));
  bcast_by_host(steps, 0, steps.output(), steps.size() * count);
}

void binomial_reduce(Builder& steps) {
  steps.in_segments(steps.shape().count, steps.segment(2),
                    [&](std::size_t first, std::size_t count) {
                      reduce_to(steps, steps.shape().root, first, count);
                    });
}

void binomial_all_reduce(Builder& steps) {
  steps.in_segments(steps.shape().count, steps.segment(2),
                    [&](std::size_t first, std::size_t count) {
                      reduce_to(steps, 0, first, count);
                      bcast_by_host(steps, 0, steps.output(first), count);
                    });
}

}  // namespace stretto::detail
