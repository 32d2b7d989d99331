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
  Fold(Builder& steps, const Peers& peers)
      : plan_(steps),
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
void recursive_doubling(Builder& steps, const Peers& peers, Region from, Region to,
                        std::size_t count) {
  Fold fold(steps, peers);
  fold.run(from, to, count, [&](Region mine) {
    const Region landing = steps.scratch(count, true);
    const Region sum = steps.scratch(fold.players() > 2 ? count : 0, true);
    for (int distance = 1; distance < fold.players(); distance *= 2) {
      const int partner = fold.me() ^ distance;
      Region theirs = landing;
      if (!from.partial && !fold.has_reduced(partner, distance)) {
        theirs = {landing.offset, from.element_bytes};
      }
      steps.receive(fold.rank_of(partner), theirs, count);
      steps.send(fold.rank_of(partner), mine, count);
      steps.wait();
      const Region target = 2 * distance == fold.players() ? to : sum;
      const bool is_left = partner < fold.me();
      steps.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, count);
      mine = target;
    }
  });
}

/// Partners swap halves of what they hold, then swap the finished parts back: the fewest bytes.
/// Nearest partners go first, which gives the promised order and keeps the big halves on a host.
void halving_doubling(Builder& steps, const Peers& peers, Region from, Region to,
                      std::size_t count) {
  Fold fold(steps, peers);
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
          steps.scratch(kept.count, from.partial || fold.has_reduced(partner, distance));
      steps.receive(fold.rank_of(partner), theirs, kept.count);
      steps.send(fold.rank_of(partner), mine.at(given.offset), given.count);
      steps.wait();
      mine = mine.at(kept.offset);
      kept.offset += held.offset;
      given.offset += held.offset;
      const Region target =
          2 * distance == fold.players() ? to.at(kept.offset) : steps.reuse(theirs, kept.count);
      steps.reduce({is_left ? theirs : mine, is_left ? mine : theirs}, target, kept.count);
      mine = target;
      held = kept;
      swaps.push_back({fold.rank_of(partner), kept, given});
    }
    for (; !swaps.empty(); swaps.pop_back()) {
      const Swap& swap = swaps.back();
      steps.receive(swap.rank, to.at(swap.given.offset), swap.given.count);
      steps.send(swap.rank, to.at(swap.kept.offset), swap.kept.count);
      steps.wait();
    }
  });
}

}  // namespace

// After the step at distance d, a rank has heard, perhaps at second hand, from the 2d - 1 before
// it.
void dissemination_barrier(Builder& steps) {
  const Placement& placement = steps.placement();
  const bool by_host = placement.has_two_levels();
  const Peers peers =
      by_host ? placement.leaders(steps.rank(), 0) : placement.everyone(steps.rank());
  if (by_host) tree_signal(steps, placement.neighbours(steps.rank()), true);
  for (int distance = 1; peers.me >= 0 && distance < peers.size(); distance *= 2) {
    steps.expect_signal(peers[(peers.me - distance + peers.size()) % peers.size()]);
    steps.signal(peers[(peers.me + distance) % peers.size()]);
    steps.wait();
  }
  if (by_host) tree_signal(steps, placement.neighbours(steps.rank()), false);
}

void doubling_all_reduce(Builder& steps) {
  steps.in_segments(steps.shape().count, steps.segment(2),
                    [&](std::size_t first, std::size_t count) {
                      all_reduce_by_host(steps, recursive_doubling, steps.input(first),
                                         steps.output(first), count);
                    });
}

void doubling_reduce_scatter(Builder& steps) {
  const std::size_t count = steps.shape().count;
  const Region all = steps.scratch(count * steps.size(), false);
  all_reduce_by_host(steps, recursive_doubling, steps.input(), all, count * steps.size());
  steps.wait();
  steps.copy(all.at(count * steps.rank()), steps.output(), count);
}

void halving_doubling_all_reduce(Builder& steps) {
  const Peers everyone = steps.placement().everyone(steps.rank());
  steps.in_segments(
      steps.shape().count, steps.segment(), [&](std::size_t first, std::size_t count) {
        halving_doubling(steps, everyone, steps.input(first), steps.output(first), count);
      });
}

}  // namespace stretto::detail
