// Rails: the ranks of a host share out the data, and each deals with its share between the hosts,
// together with the ranks that have that share there. So all of a host's ranks work, and none has a
// message for every other.
//
// There are as many rails as the largest host has ranks; on a smaller one a rank serves several.
// The work goes in stages. In each, a few neighbouring groups become one, and their ranks cut what
// they hold into a part for each. The groups are of a host's ranks at first, and then of hosts.
#include <functional>
#include <ranges>
#include <utility>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/subtrees.hpp"

namespace stretto::detail {
namespace {

/// One rank's view of the rails. The data is cut into a *spot* for each rail on each host.
class Rails {
 public:
  /// `length_of(host, rail, spot)` is in elements.
  Rails(Builder& steps, const std::function<std::size_t(int, int, int)>& length_of)
      : plan_(steps),
        placement_(steps.placement()),
        host_(placement_.host_of(steps.rank())),
        rails_(placement_.largest_host()),
        radices_on_host_(radices_on_host(placement_)),
        radices_(radices_between_hosts(placement_)),
        offsets_(static_cast<std::size_t>(rails_) * placement_.hosts() + 1) {
    for (int host = 0; host < placement_.hosts(); ++host) {
      for (int rail = 0; rail < rails_; ++rail)
        offsets_[spot_of(host, rail) + 1] = length_of(host, rail, spot_of(host, rail));
    }
    for (std::size_t spot = 1; spot < offsets_.size(); ++spot) offsets_[spot] += offsets_[spot - 1];
    int group = 1;
    for (const int radix : radices_on_host_) {
      radices_on_host_.size() == 1 ? list_whole_host() : list_stage(true, group, radix);
      group *= radix;
    }
    group = 1;
    for (const int radix : radices_) list_stage(false, std::exchange(group, group * radix), radix);
  }

  /// Equal shares of a range.
  static Rails of_range(Builder& steps, std::size_t count) {
    const std::size_t spots =
        static_cast<std::size_t>(steps.placement().largest_host()) * steps.placement().hosts();
    return {steps, [=](int /*host*/, int /*rail*/, std::size_t spot) {
              return count * (spot + 1) / spots - count * spot / spots;
            }};
  }

  /// So much of each rank's block, which is its spot.
  static Rails of_blocks(Builder& steps, std::size_t count) {
    return {steps, [&steps, count](int host, std::size_t rail, int /*spot*/) {
              return rail < steps.placement().ranks_on(host).size() ? count : 0;
            }};
  }

  [[nodiscard]] std::size_t offset_of(int rank) const {
    return offsets_[spot_of(placement_.host_of(rank), placement_.position_on_host(rank))];
  }

  /// Leaves each spot's result with its rank, at `target(offset)`.
  void reduce(Region from, const std::function<Region(std::size_t)>& target) {
    std::vector<std::vector<Operand>> held(rails_);
    std::vector<std::size_t> starts(rails_);
    const std::vector<Operand> own{{plan_.rank(), plan_.rank() + 1, from}};
    for (const Stage& stage : stages_) {
      const bool is_first = &stage == &stages_.front();
      const auto part_of = [&](int rail, Block part) {
        std::vector<Operand> operands = is_first ? own : held[rail];
        for (Operand& one : operands) one.region = one.region.at(part.offset - starts[rail]);
        return operands;
      };
      std::vector<std::vector<Operand>> gathered(rails_);
      for (const auto& [rail, part] : stage.kept) gathered[rail] = part_of(rail, part);
      for (const Swap& swap : stage.swaps) {
        for (const Operand& one : part_of(swap.rail, swap.given))
          plan_.send(swap.peer, one.region, swap.given.count);
        if (swap.kept.count == 0) continue;
        for (Operand one : operands_of(swap.peer, stage)) {
          one.region = plan_.scratch(swap.kept.count, one.is_partial());
          plan_.receive(swap.peer, one.region, swap.kept.count);
          gathered[swap.rail].push_back(one);
        }
      }
      plan_.wait();
      for (const auto& [rail, part] : stage.kept) {
        held[rail].clear();
        starts[rail] = part.offset;
        if (part.count == 0) continue;
        for (const std::span<const Operand> run : whole_subtrees(plan_, gathered[rail])) {
          &stage == &stages_.back() ? combine_run(plan_, run, target(part.offset), part.count)
                                    : held[rail].push_back(reduce_run(plan_, run, part.count));
        }
      }
    }
  }

  /// From the root to each spot's rank.
  void scatter(Region data) {
    for (const Stage& stage : stages_) {
      for (const Swap& swap : stage.swaps) {
        if (is_with_root(plan_.rank(), stage)) send(swap.peer, data, swap.given);
        if (is_with_root(swap.peer, stage)) receive(swap.peer, data, swap.kept);
      }
      plan_.wait();
    }
  }

  enum class Takers : std::uint8_t { all, root, all_but_root };

  /// From each spot's rank. All but the root means after `scatter`, and skips what that has left.
  void gather(Region data, Takers takers) {
    for (const Stage& stage : std::views::reverse(stages_)) {
      const auto takes = [&](int rank) {
        return takers == Takers::all || is_with_root(rank, stage) == (takers == Takers::root);
      };
      for (const Swap& swap : stage.swaps) {
        if (takes(plan_.rank())) receive(swap.peer, data, swap.given);
        if (takes(swap.peer)) send(swap.peer, data, swap.kept);
      }
      plan_.wait();
    }
  }

 private:
  /// Of a rail's data, this rank goes on with `kept`, and the peer with `given`.
  struct Swap {
    int peer;
    int rail;
    Block kept;
    Block given;
  };

  struct Stage {
    bool is_on_host;
    int group;                                     // how many ranks or hosts each rank speaks for
    std::vector<std::pair<int, Block>> kept = {};  // by rail
    std::vector<Swap> swaps = {};
  };

  // The first stage chooses by the lowest digit of a number, so that must be the highest of a spot.
  [[nodiscard]] int spot_of(int host, int rail) const {
    int spot = 0;
    for (auto [number, radices] :
         {std::pair(rail, &radices_on_host_), std::pair(host, &radices_)}) {
      for (const int radix : *radices) {
        spot = spot * radix + number % radix;
        number /= radix;
      }
    }
    return spot;
  }

  /// The `spots` neighbouring ones that include a host's.
  [[nodiscard]] Block part_with(int host, int rail, int spots) const {
    const int first = spot_of(host, rail) / spots * spots;
    return {offsets_[first], offsets_[first + spots] - offsets_[first]};
  }

  void list_whole_host() {
    Stage& stage = stages_.emplace_back(Stage{true, 1});
    const std::vector<int>& ranks = placement_.ranks_on(host_);
    const auto size = static_cast<int>(ranks.size());
    const int me = placement_.position_on_host(plan_.rank());
    const auto whole = [&](int rail) { return part_with(host_, rail, placement_.hosts()); };
    for (int rail = me; rail < rails_; rail += size) stage.kept.emplace_back(rail, whole(rail));
    for (int step = 1; step < size; ++step) {
      const int other = (me + step) % size;
      for (int rail = other; rail < rails_; rail += size)
        stage.swaps.push_back({ranks[other], rail, {}, whole(rail)});
      for (const auto& [rail, part] : stage.kept)
        stage.swaps.push_back({ranks[other], rail, part, {}});
    }
  }

  void list_stage(bool is_on_host, int group, int radix) {
    Stage stage{is_on_host, group};
    const int spots = placement_.hosts() * (is_on_host ? rails_ : 1) / group / radix;
    const auto crowd = static_cast<int>(placement_.ranks_on(host_).size());
    for (int rail = placement_.position_on_host(plan_.rank()); rail < rails_; rail += crowd) {
      const Block kept = stage.kept.emplace_back(rail, part_with(host_, rail, spots)).second;
      const int digit = (is_on_host ? rail : host_) / group % radix;
      for (int step = 1; step < radix; ++step) {
        const int distance = ((digit + step) % radix - digit) * group;
        const int their_host = host_ + (is_on_host ? 0 : distance);
        const int their_rail = rail + (is_on_host ? distance : 0);
        stage.swaps.push_back({placement_.on_rail(their_host, their_rail), rail, kept,
                               part_with(their_host, their_rail, spots)});
      }
    }
    stages_.push_back(std::move(stage));
  }

  /// The first rank or host of those that a rank speaks for.
  [[nodiscard]] int start_of_group(int rank, const Stage& stage) const {
    const int number =
        stage.is_on_host ? placement_.position_on_host(rank) : placement_.host_of(rank);
    return number / stage.group * stage.group;
  }

  [[nodiscard]] bool is_with_root(int rank, const Stage& stage) const {
    const int root = plan_.shape().root;
    return start_of_group(rank, stage) == start_of_group(root, stage) &&
           (!stage.is_on_host || placement_.host_of(rank) == placement_.host_of(root));
  }

  /// What a rank has to give in a stage.
  [[nodiscard]] std::vector<Operand> operands_of(int rank, const Stage& stage) const {
    std::vector<Operand> ranks;
    const int first = start_of_group(rank, stage);
    for (int member = first; member < first + stage.group; ++member) {
      const std::span<const int> all = placement_.ranks_on(stage.is_on_host ? host_ : member);
      for (const int one : stage.is_on_host ? all.subspan(member, 1) : all)
        ranks.push_back({one, one + 1});
    }
    std::vector<Operand> operands;
    for (const auto run : whole_subtrees(plan_, ranks)) operands.push_back(extent_of(run));
    return operands;
  }

  void send(int peer, Region data, Block part) {
    plan_.send(peer, data.at(part.offset), part.count);
  }
  void receive(int peer, Region data, Block part) {
    plan_.receive(peer, data.at(part.offset), part.count);
  }

  Builder& plan_;
  const Placement& placement_;
  int host_;
  int rails_;
  std::vector<int> radices_on_host_;
  std::vector<int> radices_;          // between hosts
  std::vector<std::size_t> offsets_;  // by spot
  std::vector<Stage> stages_;
};

/// As large as they can be up to `widest`, which only a prime exceeds.
std::vector<int> factors_of(int number, int widest) {
  std::vector<int> factors;
  while (number > 1) {
    int factor = std::min(number, widest);
    while (number % factor != 0) --factor;
    if (factor == 1) {
      for (factor = widest + 1; number % factor != 0;) ++factor;
    }
    factors.push_back(factor);
    number /= factor;
  }
  return factors;
}

/// The ranks of the smallest host must have room for a host's subtrees, in every stage.
std::size_t reduced_segment(const Builder& steps, std::size_t blocks) {
  const Placement& placement = steps.placement();
  const std::size_t operands =
      placement.parts(steps.shape().any_order).size() * radices_between_hosts(placement).size();
  const std::size_t ranks = static_cast<std::size_t>(placement.hosts()) * placement.smallest_host();
  return steps.segment(blocks * std::max<std::size_t>(divide_up(operands, ranks), 1));
}

}  // namespace

std::vector<int> radices_between_hosts(const Placement& placement) {
  return factors_of(placement.hosts(), 8);
}

// Where hosts differ, a rank that serves several rails would meet itself in a later stage.
std::vector<int> radices_on_host(const Placement& placement) {
  constexpr int widest = 16;
  const int rails = placement.largest_host();
  return rails > widest && rails == placement.smallest_host() ? factors_of(rails, widest)
                                                              : std::vector{rails};
}

void rails_all_reduce(Builder& steps) {
  steps.in_segments(
      steps.shape().count, reduced_segment(steps, 1), [&](std::size_t first, std::size_t count) {
        Rails rails = Rails::of_range(steps, count);
        rails.reduce(steps.input(first),
                     [&](std::size_t offset) { return steps.output(first + offset); });
        rails.gather(steps.output(first), Rails::Takers::all);
      });
}

void rails_reduce(Builder& steps) {
  steps.in_segments(
      steps.shape().count, reduced_segment(steps, 1), [&](std::size_t first, std::size_t count) {
        Rails rails = Rails::of_range(steps, count);
        const Region result =
            steps.rank() == steps.shape().root ? steps.output(first) : steps.scratch(count, false);
        rails.reduce(steps.input(first), [&](std::size_t offset) { return result.at(offset); });
        rails.gather(result, Rails::Takers::root);
      });
}

void rails_bcast(Builder& steps) {
  steps.in_segments(steps.shape().count, steps.segment(),
                    [&](std::size_t first, std::size_t count) {
                      Rails rails = Rails::of_range(steps, count);
                      rails.scatter(steps.output(first));
                      rails.gather(steps.output(first), Rails::Takers::all_but_root);
                    });
}

void rails_reduce_scatter(Builder& steps) {
  steps.in_segments(steps.shape().count, reduced_segment(steps, steps.size()),
                    [&](std::size_t first, std::size_t count) {
                      Rails rails = Rails::of_blocks(steps, count);
                      const Region packed = steps.scratch(count * steps.size(), false);
                      for (int rank = 0; rank < steps.size(); ++rank) {
                        steps.copy(steps.input(steps.input_block(rank).offset + first),
                                   packed.at(rails.offset_of(rank)), count);
                      }
                      rails.reduce(packed, [&](std::size_t) { return steps.output(first); });
                    });
}

void rails_all_gather(Builder& steps) {
  steps.in_segments(
      steps.shape().count, steps.segment(steps.size()), [&](std::size_t first, std::size_t count) {
        Rails rails = Rails::of_blocks(steps, count);
        const Region packed = steps.scratch(count * steps.size(), false);
        steps.copy(steps.input(first), packed.at(rails.offset_of(steps.rank())), count);
        rails.gather(packed, Rails::Takers::all);
        for (int rank = 0; rank < steps.size(); ++rank) {
          steps.copy(packed.at(rails.offset_of(rank)),
                     steps.output(steps.output_block(rank).offset + first), count);
        }
      });
}

}  // namespace stretto::detail
