// Rails: every group of the RailMap holds the data in equal shares, one for each of its ranks. When
// groups merge, their ranks cut what they hold into the shares of the larger group. So a host's
// ranks first share out the data, and each then deals with its share between the hosts. All of them
// work, and none has a message for every other.
//
// Every rank waits once in every stage, busy or not, as Builder::overlap needs.
#include <functional>
#include <ranges>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/rail_map.hpp"
#include "collectives/schedules/variants.hpp"

namespace stretto::detail {
namespace {

using RailGroup = RailMap::Group;

/// One rank's part in moving a range of elements through the stages.
class Rails {
 public:
  Rails(Builder& steps, std::size_t count)
      : steps_(steps), map_(steps.placement().rail_map()), me_(steps.rank()), count_(count) {}

  /// The range is the ranks' blocks, packed so that each rank's last share is its own block.
  Rails(Builder& steps, const std::function<std::size_t(int)>& length_of) : Rails(steps, 0) {
    block_starts_.push_back(0);
    for (const int rank : map_.group_with(me_, stages()).ranks)
      block_starts_.push_back(count_ += length_of(rank));
  }

  [[nodiscard]] int stages() const { return map_.stages(); }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] Block share(int rank, int tier) const {
    const RailGroup& group = map_.group_with(rank, tier);
    const int position = map_.tier(tier).position_of[rank];
    return {start(group, position), start(group, position + 1) - start(group, position)};
  }

  /// Leaves the result of each share of `tier` with its holders, at `to`. That is the top tier, or
  /// the one below it, whose groups then each reduce the whole range.
  void reduce(Region from, int tier, Region to) {
    std::vector<Operand> held{{me_, me_ + 1, from}};
    for (int stage = 0; stage < stages(); ++stage) {
      const int next = std::min(stage + 1, tier);
      const Block kept = share(me_, next);
      std::vector<Operand> gathered = collect(stage, held, kept);
      const RailGroup& merged = map_.group_with(me_, stage + 1);
      const Block own = share(me_, stage);
      std::vector<Piece> given;
      if (next > stage) given = pieces(merged, own);
      for (const RailGroup& part : parts_of(merged, stage + 1)) {
        if (next == stage) std::ranges::copy(pieces(part, own), std::back_inserter(given));
      }
      for (const Piece& piece : from_next_peer(given)) {
        for (const Operand& one : held)
          steps_.send(piece.rank, one.region.at(piece.offset - own.offset), piece.count);
      }
      steps_.wait();
      held.clear();
      if (kept.count == 0) continue;
      for (const std::span<const Operand> run : whole_subtrees(steps_, gathered)) {
        stage + 1 == stages() ? combine_run(steps_, run, to, kept.count)
                              : held.push_back(reduce_run(steps_, run, kept.count));
      }
    }
  }

  /// From the root to its group of `tier`.
  void scatter(Region data, int tier) {
    for (int stage = 0; stage < tier; ++stage) {
      move(data, map_.group_with(root(), stage), stage, map_.group_with(root(), stage + 1),
           stage + 1, root());
      steps_.wait();
    }
  }

  /// From the root's group of `tier` to all its others, down a tree as wide as the stages.
  void replicate(Region data, int tier) {
    for (int upper = stages(); upper > tier; --upper) {
      const RailGroup& merged = map_.group_with(me_, upper);
      const RailGroup& giver = holder_in(merged, upper, tier);
      for (const RailGroup& part : parts_of(merged, upper)) {
        const RailGroup& taker = holder_in(part, upper - 1, tier);
        if (&taker != &giver) move(data, giver, tier, taker, tier);
      }
      steps_.wait();
    }
  }

  enum class Takers : std::uint8_t { all, root, all_but_root };

  /// From the shares of `tier` to whole ranges. All but the root skips what `scatter` has left.
  void gather(Region data, int tier, Takers takers) {
    for (int upper = tier; upper > 0; --upper) {
      const RailGroup& merged = map_.group_with(me_, upper);
      const auto takes = [&](int rank) {
        const bool is_with_root =
            &map_.group_with(rank, upper - 1) == &map_.group_with(root(), upper - 1);
        return takers == Takers::all || is_with_root == (takers == Takers::root);
      };
      if (takes(me_)) receive(data, pieces(merged, share(me_, upper - 1)));
      std::vector<Piece> given;
      for (const RailGroup& part : parts_of(merged, upper)) {
        if (takes(part.ranks.front()))
          std::ranges::copy(pieces(part, share(me_, upper)), std::back_inserter(given));
      }
      for (const Piece& piece : from_next_peer(given))
        steps_.send(piece.rank, data.at(piece.offset), piece.count);
      steps_.wait();
    }
  }

 private:
  /// Where a range meets one rank's share.
  struct Piece {
    int rank;
    std::size_t offset;
    std::size_t count;
  };

  [[nodiscard]] int root() const { return steps_.shape().root; }

  [[nodiscard]] std::span<const RailGroup> parts_of(const RailGroup& group, int tier) const {
    return std::span(map_.tier(tier - 1).groups).subspan(group.first_part, group.parts());
  }

  /// Of the groups of `tier` within a group of `upper`: the root's, or else the first.
  [[nodiscard]] const RailGroup& holder_in(const RailGroup& group, int upper, int tier) const {
    if (&group == &map_.group_with(root(), upper)) return map_.group_with(root(), tier);
    return upper == tier ? group : holder_in(parts_of(group, upper).front(), upper - 1, tier);
  }

  [[nodiscard]] std::size_t start(const RailGroup& group, int position) const {
    const bool holds_blocks = !block_starts_.empty() && group.size() == steps_.size();
    return holds_blocks ? block_starts_[position] : count_ * position / group.size();
  }

  [[nodiscard]] std::vector<Piece> pieces(const RailGroup& group, Block range) const {
    std::vector<Piece> found;
    const std::size_t end = range.offset + range.count;
    for (std::size_t at = range.offset; at < end; at += found.back().count) {
      const int& rank = *std::ranges::partition_point(group.ranks, [&](const int& one) {
        return start(group, static_cast<int>(&one - group.ranks.data()) + 1) <= at;
      });
      const auto position = static_cast<int>(&rank - group.ranks.data());
      found.push_back({rank, at, std::min(end, start(group, position + 1)) - at});
    }
    return found;
  }

  /// Without this rank, and from the one after it on, so that not all send to the same peer first.
  [[nodiscard]] std::vector<Piece> from_next_peer(std::vector<Piece> all) const {
    std::erase_if(all, [this](const Piece& piece) { return piece.rank == me_; });
    std::ranges::sort(all, {}, [this](const Piece& piece) {
      return (piece.rank - me_ + steps_.size()) % steps_.size();
    });
    return all;
  }

  void receive(Region data, const std::vector<Piece>& all) {
    for (const Piece& piece : all) {
      if (piece.rank != me_) steps_.receive(piece.rank, data.at(piece.offset), piece.count);
    }
  }

  /// Between the shares of two groups. One taker may be known to have all the data.
  void move(Region data, const RailGroup& givers, int givers_tier, const RailGroup& takers,
            int takers_tier, int has_all = -1) {
    if (&takers == &map_.group_with(me_, takers_tier) && me_ != has_all)
      receive(data, pieces(givers, share(me_, takers_tier)));
    if (&givers != &map_.group_with(me_, givers_tier)) return;
    for (const Piece& piece : from_next_peer(pieces(takers, share(me_, givers_tier)))) {
      if (piece.rank != has_all) steps_.send(piece.rank, data.at(piece.offset), piece.count);
    }
  }

  /// Starts to receive `kept` of every value that merges in a stage. `held` are this rank's own.
  std::vector<Operand> collect(int stage, const std::vector<Operand>& held, Block kept) {
    std::vector<Operand> gathered;
    const std::size_t own_offset = share(me_, stage).offset;
    for (const RailGroup& part : parts_of(map_.group_with(me_, stage + 1), stage + 1)) {
      const std::vector<Piece> sources = pieces(part, kept);
      std::vector<Operand> values = part.values(steps_.shape().any_order);
      for (std::size_t index = 0; index < values.size() && !sources.empty(); ++index) {
        Operand& value = gathered.emplace_back(values[index]);
        if (sources.size() == 1 && sources.front().rank == me_) {
          value.region = held[index].region.at(kept.offset - own_offset);
          continue;
        }
        value.region = steps_.scratch(kept.count, value.is_partial());
        for (const Piece& piece : sources) {
          const Region to = value.region.at(piece.offset - kept.offset);
          piece.rank == me_
              ? steps_.copy(held[index].region.at(piece.offset - own_offset), to, piece.count)
              : steps_.receive(piece.rank, to, piece.count);
        }
      }
    }
    return gathered;
  }

  Builder& steps_;
  const RailMap& map_;
  int me_;
  std::size_t count_;
  std::vector<std::size_t> block_starts_;  // by position in the top tier, if the range is blocks
};

/// The values that merge in a group.
std::size_t values_in(const Builder& steps, const RailGroup& group, int tier) {
  std::size_t values = 0;
  for (int part = group.first_part; part < group.end_part; ++part) {
    const RailGroup& one = steps.placement().rail_map().tier(tier - 1).groups[part];
    values += steps.shape().any_order ? 1 : one.subtrees.size();
  }
  return values;
}

/// A rank needs room for its share of every value, in every stage up to `tier` as `reduce` has it.
std::size_t reduced_segment(const Builder& steps, int tier) {
  const RailMap& map = steps.placement().rail_map();
  double ranges = 0;
  for (int upper = 1; upper <= map.stages(); ++upper) {
    double most = 0;
    for (const RailGroup& group : map.tier(upper).groups) {
      const int holders =
          upper <= tier
              ? group.size()
              : std::ranges::min(map.tier(tier).groups | std::views::transform(&RailGroup::size));
      most = std::max(most, static_cast<double>(values_in(steps, group, upper)) / holders);
    }
    ranges += most;
  }
  return steps.segment(1 + static_cast<std::size_t>(ranges / 2));
}

/// Covers every block with `body(first, longest)`, which takes so much of each as it has. A pass
/// has room for `room` elements, and for `longest_alone` of one block. Returns false, with no steps
/// added, if the blocks are so unequal that the steps would grow with their length.
template <class Body>
bool in_passes(Builder& steps, const std::vector<Block>& blocks, std::size_t room,
               std::size_t longest_alone, Body body) {
  constexpr std::size_t most_uneven_passes = 8;
  std::size_t shortest = steps.shape().count;
  std::size_t longest = shortest;
  std::size_t total = shortest * steps.size();
  if (!blocks.empty()) {
    shortest = std::ranges::min(blocks, {}, &Block::count).count;
    longest = std::ranges::max(blocks, {}, &Block::count).count;
    for (const Block& block : blocks) total += block.count;
  }
  const std::size_t each = std::max<std::size_t>(
      total <= room && longest <= longest_alone ? longest : room / steps.size(), 1);
  if (longest - shortest > most_uneven_passes * each) return false;
  const std::size_t chunks = choose_variant(steps, divide_up(total, steps.size())).chunks;
  const auto pass = [&](std::size_t first) {
    steps.overlap(first, std::min(each, longest - first), chunks, body);
  };
  steps.repeat(shortest / each, each, [&] { pass(0); });
  for (std::size_t first = shortest / each * each; first < longest; first += each)
    steps.repeat(1, 0, [&] { pass(first); });
  return true;
}

std::size_t length_from(Block block, std::size_t first, std::size_t longest) {
  return std::min(block.count - std::min(block.count, first), longest);
}

/// Covers the range in overlapping chunks with `body(rails, first)`.
template <class Body>
void in_chunks(Builder& steps, std::size_t segment, std::size_t chunks, Body body) {
  steps.in_segments(steps.shape().count, segment, [&](std::size_t start, std::size_t length) {
    steps.overlap(start, length, chunks, [&](std::size_t first, std::size_t count) {
      Rails rails(steps, count);
      body(rails, first);
    });
  });
}

}  // namespace

void rails_all_reduce(Builder& steps) {
  const Variant variant = choose_variant(steps, steps.shape().count);
  const int tier = steps.placement().rail_map().stages() - std::min(variant.whole_stages, 1);
  const bool has_root = steps.shape().kind == STRETTO_REDUCE;
  in_chunks(
      steps, reduced_segment(steps, tier), variant.chunks, [&](Rails& rails, std::size_t first) {
        const Region result = !has_root || steps.rank() == steps.shape().root
                                  ? steps.output(first)
                                  : steps.scratch(rails.count(), false);
        rails.reduce(steps.input(first), tier, result.at(rails.share(steps.rank(), tier).offset));
        rails.gather(result, tier, has_root ? Rails::Takers::root : Rails::Takers::all);
      });
}

void rails_bcast(Builder& steps) {
  const Variant variant = choose_variant(steps, steps.shape().count);
  const int tier = std::max(steps.placement().rail_map().stages() - variant.whole_stages, 0);
  in_chunks(steps, steps.segment(), variant.chunks, [&](Rails& rails, std::size_t first) {
    rails.scatter(steps.output(first), tier);
    rails.replicate(steps.output(first), tier);
    rails.gather(steps.output(first), tier, Rails::Takers::all_but_root);
  });
}

void rails_reduce_scatter(Builder& steps) {
  const auto reduce_blocks = [&](std::size_t first, std::size_t longest) {
    Rails rails(steps,
                [&](int rank) { return length_from(steps.input_block(rank), first, longest); });
    const Region packed = steps.scratch(rails.count(), false);
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block share = rails.share(rank, rails.stages());
      steps.copy(steps.input(steps.input_block(rank).offset + first), packed.at(share.offset),
                 share.count);
    }
    rails.reduce(packed, rails.stages(), steps.output(first));
  };
  const RailMap& map = steps.placement().rail_map();
  const int top = map.stages();
  if (!in_passes(steps, steps.shape().input_blocks, reduced_segment(steps, top),
                 steps.segment(values_in(steps, map.group_with(0, top), top)), reduce_blocks)) {
    direct_reduce_scatter(steps);
  }
}

void rails_all_gather(Builder& steps) {
  const auto gather_blocks = [&](std::size_t first, std::size_t longest) {
    Rails rails(steps,
                [&](int rank) { return length_from(steps.output_block(rank), first, longest); });
    const Region packed = steps.scratch(rails.count(), false);
    const Block own = rails.share(steps.rank(), rails.stages());
    steps.copy(steps.input(first), packed.at(own.offset), own.count);
    rails.gather(packed, rails.stages(), Rails::Takers::all);
    for (int rank = 0; rank < steps.size(); ++rank) {
      const Block share = rails.share(rank, rails.stages());
      steps.copy(packed.at(share.offset), steps.output(steps.output_block(rank).offset + first),
                 share.count);
    }
  };
  if (!in_passes(steps, steps.shape().output_blocks, steps.segment(), steps.segment(),
                 gather_blocks)) {
    direct_all_gather(steps);
  }
}

}  // namespace stretto::detail
