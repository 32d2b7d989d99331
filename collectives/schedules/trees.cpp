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
void bcast_by_host(Builder& plan, int root, Region data, std::size_t count) {
  const Placement& placement = plan.placement();
  const Peers leaders = placement.leaders(plan.rank(), root);
  if (leaders.me >= 0) tree_bcast(plan, leaders, placement.host_of(root), data, count);
  const Peers neighbours = placement.neighbours(plan.rank());
  tree_bcast(plan, neighbours, neighbours.position_of(leaders[placement.host_of(plan.rank())]),
             data, count);
}

/// `blocks` has room for the subtree that this rank holds.
void tree_gather(Builder& plan, const Family& family, Region blocks) {
  const std::size_t count = plan.shape().count;
  plan.copy(plan.input(), blocks.at((plan.rank() - family.own.begin) * count), count);
  for (const Subtree& child : family.children) {
    plan.receive(child.holder, blocks.at((child.begin - family.own.begin) * count),
                 child.size() * count);
  }
  plan.wait();
  if (family.parent >= 0) plan.send(family.parent, blocks, family.own.size() * count);
  plan.wait();
}

/// Returns the host's partial result, which its leader holds.
Region reduce_host(Builder& plan, const Peers& leaders, Region from, std::size_t count) {
  const Peers neighbours = plan.placement().neighbours(plan.rank());
  const int leader = leaders[plan.placement().host_of(plan.rank())];
  const Region partial = plan.scratch(leaders.me >= 0 ? count : 0, true);
  tree_reduce(plan, neighbours, neighbours.position_of(leader), from, partial, count);
  return partial;
}

}  // namespace

void tree_bcast(Builder& plan, const Peers& peers, int root, Region data, std::size_t count) {
  const Family family = family_of(peers.size(), peers.me, root);
  if (family.parent >= 0) {
    plan.receive(peers[family.parent], data, count);
    plan.wait();
  }
  for (const Subtree& child : family.children) plan.send(peers[child.holder], data, count);
}

void tree_reduce(Builder& plan, const Peers& peers, int root, Region from, Region to,
                 std::size_t count) {
  const Family family = family_of(peers.size(), peers.me, root);
  const std::size_t room = family.children.empty() ? 0 : count;
  const Region sum = plan.scratch(room, true);
  const Region landing = plan.scratch(room, true);
  Region mine = from;
  for (std::size_t i = family.children.size(); i-- > 0;) {
    const Subtree& child = family.children[i];
    Region theirs = landing;
    if (child.size() == 1 && !from.partial) theirs = {landing.offset, from.element_bytes};
    plan.receive(peers[child.holder], theirs, count);
    plan.wait();
    const Region target = i == 0 && peers.me == root ? to : sum;
    const bool is_left = child.begin < peers.me;
    plan.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, count);
    mine = target;
  }
  if (peers.size() == 1) plan.reduce({from}, to, count);
  if (family.parent >= 0) plan.send(peers[family.parent], mine, count);
  plan.wait();
}

void tree_signal(Builder& plan, const Peers& peers, bool upwards) {
  const Family family = family_of(peers.size(), peers.me, 0);
  std::vector<int> before;
  std::vector<int> after;
  before.reserve(family.children.size());
  for (const Subtree& child : family.children) before.push_back(peers[child.holder]);
  if (family.parent >= 0) after.push_back(peers[family.parent]);
  if (!upwards) std::swap(before, after);
  for (const int peer : before) plan.expect_signal(peer);
  plan.wait();
  for (const int peer : after) plan.signal(peer);
}

void all_reduce_by_host(Builder& plan, AllReduce* all_reduce, Region from, Region to,
                        std::size_t count) {
  const Placement& placement = plan.placement();
  if (!reduces_by_host(placement, plan.shape())) {
    all_reduce(plan, placement.everyone(plan.rank()), from, to, count);
    return;
  }
  const Peers leaders = placement.leaders(plan.rank(), 0);
  const Region partial = reduce_host(plan, leaders, from, count);
  if (leaders.me >= 0) all_reduce(plan, leaders, partial, to, count);
  tree_bcast(plan, placement.neighbours(plan.rank()), 0, to, count);
}

void binomial_bcast(Builder& plan) {
  bcast_by_host(plan, plan.shape().root, plan.output(), plan.shape().count);
}

void binomial_scatter(Builder& plan) {
  const std::size_t count = plan.shape().count;
  const Family family = family_of(plan.size(), plan.rank(), plan.shape().root);
  Region blocks = plan.input();
  if (family.parent >= 0) {
    blocks = plan.scratch(family.own.size() * count, false);
    plan.receive(family.parent, blocks, family.own.size() * count);
    plan.wait();
  }
  for (const Subtree& child : family.children) {
    plan.send(child.holder, blocks.at((child.begin - family.own.begin) * count),
              child.size() * count);
  }
  plan.copy(blocks.at((plan.rank() - family.own.begin) * count), plan.output(), count);
}

void binomial_gather(Builder& plan) {
  const Family family = family_of(plan.size(), plan.rank(), plan.shape().root);
  tree_gather(plan, family,
              family.parent < 0 ? plan.output()
                                : plan.scratch(family.own.size() * plan.shape().count, false));
}

void binomial_all_gather(Builder& plan) {
  const std::size_t count = plan.shape().count;
  const Family family = family_of(plan.size(), plan.rank(), 0);
  tree_gather(plan, family, plan.output(family.own.begin * count));
  bcast_by_host(plan, 0, plan.output(), plan.size() * count);
}

void binomial_reduce(Builder& plan) {
  const Placement& placement = plan.placement();
  const int root = plan.shape().root;
  plan.in_segments(plan.shape().count, plan.segment(2), [&](std::size_t first, std::size_t count) {
    if (!reduces_by_host(placement, plan.shape())) {
      tree_reduce(plan, placement.everyone(plan.rank()), root, plan.input(first),
                  plan.output(first), count);
      return;
    }
    const Peers leaders = placement.leaders(plan.rank(), root);
    const Region partial = reduce_host(plan, leaders, plan.input(first), count);
    if (leaders.me >= 0) {
      tree_reduce(plan, leaders, placement.host_of(root), partial, plan.output(first), count);
    }
  });
}

}  // namespace stretto::detail
