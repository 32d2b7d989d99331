// Algorithms in which the distance between partners doubles at each of log2 P steps.
#include <bit>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/trees.hpp"

namespace stretto::detail {
namespace {

/// Leaves a power of two of *players*: the first pairs of peers each fold into their lower one,
/// which hands the result back at the end.
class Fold {
 public:
  Fold(Builder& plan, const Peers& peers)
      : plan_(plan),
        peers_(peers),
        players_(static_cast<int>(std::bit_floor(static_cast<unsigned>(peers.size())))),
        pairs_(peers.size() - players_) {}

  [[nodiscard]] int players() const { return players_; }
  [[nodiscard]] int me() const { return is_paired() ? peers_.me / 2 : peers_.me - pairs_; }
  [[nodiscard]] int rank_of(int player) const {
    return peers_[player < pairs_ ? 2 * player : player + pairs_];
  }
  /// Whether what `player` sends at `distance` is partial even if the inputs are not.
  [[nodiscard]] bool has_reduced(int player, int distance) const {
    return distance > 1 || player < pairs_;
  }

  /// Calls `play(value)` on the players, which must leave the result in `to`.
  template <class Play>
  void run(Region from, Region to, std::size_t count, Play play) {
    if (peers_.size() == 1) {
      plan_.reduce({from}, to, count);
    } else if (!is_paired()) {
      play(from);
    } else if (const int partner = peers_[peers_.me ^ 1]; peers_.me % 2 == 1) {
      plan_.send(partner, from, count);
      plan_.wait();
      plan_.receive(partner, to, count);
      plan_.wait();
    } else {
      const Region theirs = plan_.scratch(count, from.partial);
      const Region both = plan_.reuse(theirs, count);
      plan_.receive(partner, theirs, count);
      plan_.wait();
      plan_.reduce({from, theirs}, both, count);
      play(both);
      plan_.send(partner, to, count);
    }
  }

 private:
  [[nodiscard]] bool is_paired() const { return peers_.me < 2 * pairs_; }

  Builder& plan_;
  const Peers& peers_;
  int players_;
  int pairs_;
};

/// Partners swap and combine whole values: the fewest steps.
void recursive_doubling(Builder& plan, const Peers& peers, Region from, Region to,
                        std::size_t count) {
  Fold fold(plan, peers);
  fold.run(from, to, count, [&](Region mine) {
    const Region landing = plan.scratch(count, true);
    const Region sum = plan.scratch(fold.players() > 2 ? count : 0, true);
    for (int distance = 1; distance < fold.players(); distance *= 2) {
      const int partner = fold.me() ^ distance;
      Region theirs = landing;
      if (!from.partial && !fold.has_reduced(partner, distance)) {
        theirs = {landing.offset, from.element_bytes};
      }
      plan.receive(fold.rank_of(partner), theirs, count);
      plan.send(fold.rank_of(partner), mine, count);
      plan.wait();
      const Region target = 2 * distance == fold.players() ? to : sum;
      const bool is_left = partner < fold.me();
      plan.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, count);
      mine = target;
    }
  });
}

/// Partners swap halves of what they hold, then swap the finished parts back: the fewest bytes.
/// Nearest partners go first, which gives the promised order and keeps the big halves on a host.
void halving_doubling(Builder& plan, const Peers& peers, Region from, Region to,
                      std::size_t count) {
  Fold fold(plan, peers);
  fold.run(from, to, count, [&](Region mine) {
    struct Swap {
      int rank;
      Block kept;
      Block given;
    };
    std::vector<Swap> swaps;
    Block held{0, count};
    for (int distance = 1; distance < fold.players(); distance *= 2) {
      const int partner = fold.me() ^ distance;
      const bool is_left = partner < fold.me();
      Block kept = share_of(held.count, 2, is_left ? 1 : 0);
      Block given = share_of(held.count, 2, is_left ? 0 : 1);
      const Region theirs =
          plan.scratch(kept.count, from.partial || fold.has_reduced(partner, distance));
      plan.receive(fold.rank_of(partner), theirs, kept.count);
      plan.send(fold.rank_of(partner), mine.at(given.offset), given.count);
      plan.wait();
      mine = mine.at(kept.offset);
      kept.offset += held.offset;
      given.offset += held.offset;
      const Region target =
          2 * distance == fold.players() ? to.at(kept.offset) : plan.reuse(theirs, kept.count);
      plan.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, kept.count);
      mine = target;
      held = kept;
      swaps.push_back({fold.rank_of(partner), kept, given});
    }
    for (; !swaps.empty(); swaps.pop_back()) {
      const Swap& swap = swaps.back();
      plan.receive(swap.rank, to.at(swap.given.offset), swap.given.count);
      plan.send(swap.rank, to.at(swap.kept.offset), swap.kept.count);
      plan.wait();
    }
  });
}

/// At each distance d, rank i puts the value of rank i - d to the left of its own.
void inclusive_scan(Builder& plan, Region from, Region to, std::size_t count) {
  const int rank = plan.rank();
  const Region landing = plan.scratch(count, true);
  Region sum = plan.scratch(count, true);
  Region spare = plan.scratch(count, true);
  Region mine = from;
  for (int distance = 1; distance < plan.size(); distance *= 2) {
    Region theirs = landing;
    if (distance == 1 || rank == distance) theirs = {landing.offset, from.element_bytes};
    if (rank >= distance) plan.receive(rank - distance, theirs, count);
    if (rank + distance < plan.size()) plan.send(rank + distance, mine, count);
    plan.wait();
    if (rank < distance) continue;
    // A finished rank still passes on its value unrounded.
    const bool is_finished = rank < 2 * distance;
    if (!is_finished || rank + 2 * distance < plan.size()) plan.reduce({theirs, mine}, sum, count);
    if (is_finished) plan.reduce({theirs, mine}, to, count);
    mine = sum;
    std::swap(sum, spare);
  }
  if (rank == 0) plan.reduce({from}, to, count);
}

}  // namespace

// After the step at distance d, a rank has heard, perhaps at second hand, from the 2d - 1 before
// it.
void dissemination_barrier(Builder& plan) {
  const Placement& placement = plan.placement();
  const bool by_host = placement.has_two_levels();
  const Peers peers = by_host ? placement.leaders(plan.rank(), 0) : placement.everyone(plan.rank());
  if (by_host) tree_signal(plan, placement.neighbours(plan.rank()), true);
  for (int distance = 1; peers.me >= 0 && distance < peers.size(); distance *= 2) {
    plan.expect_signal(peers[(peers.me - distance + peers.size()) % peers.size()]);
    plan.signal(peers[(peers.me + distance) % peers.size()]);
    plan.wait();
  }
  if (by_host) tree_signal(plan, placement.neighbours(plan.rank()), false);
}

void doubling_all_reduce(Builder& plan) {
  plan.in_segments(plan.shape().count, plan.segment(2), [&](std::size_t first, std::size_t count) {
    all_reduce_by_host(plan, recursive_doubling, plan.input(first), plan.output(first), count);
  });
}

void doubling_reduce_scatter(Builder& plan) {
  const std::size_t count = plan.shape().count;
  const Region all = plan.scratch(count * plan.size(), false);
  all_reduce_by_host(plan, recursive_doubling, plan.input(), all, count * plan.size());
  plan.wait();
  plan.copy(all.at(count * plan.rank()), plan.output(), count);
}

void halving_doubling_all_reduce(Builder& plan) {
  const Peers everyone = plan.placement().everyone(plan.rank());
  plan.in_segments(plan.shape().count, plan.segment(), [&](std::size_t first, std::size_t count) {
    halving_doubling(plan, everyone, plan.input(first), plan.output(first), count);
  });
}

void doubling_scan(Builder& plan) {
  plan.in_segments(plan.shape().count, plan.segment(4), [&](std::size_t first, std::size_t count) {
    if (plan.shape().kind == STRETTO_SCAN) {
      inclusive_scan(plan, plan.input(first), plan.output(first), count);
      return;
    }
    const Region inclusive = plan.scratch(count, false);
    inclusive_scan(plan, plan.input(first), inclusive, count);
    if (plan.rank() > 0) plan.receive(plan.rank() - 1, plan.output(first), count);
    if (plan.rank() + 1 < plan.size()) plan.send(plan.rank() + 1, inclusive, count);
  });
}

}  // namespace stretto::detail
