// The stages of each operation on two levels. A *member* is a rank by its position on its host.
#include "collectives/schedules/stages.hpp"

#include "collectives/schedules/between_hosts.hpp"

namespace stretto::detail {
namespace {

/// A team that has failed lets no member begin another call. So that a rank which fails in its next
/// call takes nobody's result away, the last stage is one that no member leaves before all have
/// begun it. On a larger host that costs too much, since each member looks at every other.
constexpr int most_members_that_wait_for_all = 16;
/// In a _v form members need not keep in step, which suits a few. For many, a team has better ways
/// to move equal blocks.
constexpr int most_members_that_prefer_v_forms = 16;

using Blocks = std::vector<Block>;

class Lister {
 public:
  Lister(const Problem& problem, const LevelPlan& plan, Carriers carriers, int rank,
         std::size_t count)
      : placement_(problem.placement),
        shape_(problem.shape),
        plan_(plan),
        carriers_(carriers),
        rank_(rank),
        host_(placement_.host_of(rank)),
        me_(placement_.position_on_host(rank)),
        members_(static_cast<int>(placement_.ranks_on(host_).size())),
        count_(count),
        input_{0, shape_.stored_bytes, Area::input},
        output_{0, shape_.stored_bytes, Area::output},
        has_one_operand_(operands_of_hosts(builder(), host_, host_ + 1).size() == 1) {}

  PieceStages list() && {
    const bool is_spread = carriers_.count > 1;
    switch (shape_.kind) {
      case STRETTO_BCAST: bcast(); break;
      case STRETTO_SCATTER: scatter(); break;
      case STRETTO_GATHER: gather(); break;
      case STRETTO_ALL_GATHER: is_spread ? all_gather_on_rails() : all_gather(); break;
      case STRETTO_ALL_TO_ALL: all_to_all(); break;
      case STRETTO_REDUCE: reduce(); break;
      case STRETTO_REDUCE_SCATTER: is_spread ? reduce_scatter_on_rails() : reduce_scatter(); break;
      case STRETTO_ALL_REDUCE: all_reduce(); break;
      default: barrier();
    }
    return std::move(stages_);
  }

 private:
  void barrier() {
    gather_to_carrier(scratch(1), 1);
    if (carries()) add_call(stages_.across, STRETTO_BARRIER, 0, 0, {}, {});
    add_call(stages_.down, STRETTO_BARRIER, 0, 0, {}, {});
  }

  void bcast() {
    const Blocks shares = shares_of(count_);
    const Region own = output_.at(shares[me_].offset);
    if (carries())
      add_call(stages_.across, STRETTO_BCAST, root_host(), shares[me_].count, own, own);
    if (host_ != root_host() && carriers_.count > 1) return give_to_all(shares, output_);
    const int giver = host_ == root_host() ? root_member() : carriers_.first;
    add_call(is_only_carrier(giver) ? stages_.down : stages_.up, STRETTO_BCAST, giver, count_,
             output_, output_);
  }

  void all_reduce() {
    const Blocks shares = shares_of(count_);
    reduce_shares(shares, std::nullopt, output_.at(shares[me_].offset));
    give_to_all(shares, output_);
  }

  void reduce() {
    const Blocks shares = shares_of(count_);
    const auto [offset, count] = shares[me_];
    const bool is_root = rank_ == shape_.root;
    const Region result = is_root ? output_.at(offset) : scratch(host_ == root_host() ? count : 0);
    reduce_shares(shares, root_host(), result);
    if (host_ != root_host() || is_only_carrier(root_member())) return;
    add_call(stages_.down, STRETTO_GATHER_V, root_member(), count, result,
             only_if(is_root, output_), {}, is_root ? shares : Blocks());
  }

  void reduce_scatter() {
    const Blocks shares = shares_of(count_ * placement_.size());
    const Region all = scratch(shares[me_].count);
    reduce_shares(shares, std::nullopt, all);
    give_to_each(all, blocks_of(host_), count_);
  }

  void reduce_scatter_on_rails() {
    const std::size_t count = count_ * placement_.hosts();
    const Region landing = landing_for(count);
    for (int host = 0; host < placement_.hosts(); ++host) {
      bring_up(blocks_of(host), landing.at(BetweenHosts::place_of(placement_, host) * count_),
               count);
    }
    add_steps([&](Builder& steps) {
      BetweenHosts(steps, plan_.rail, operands_in(landing, count), count).reduce_scatter(output_);
    });
  }

  void all_gather_on_rails() {
    const auto block_of = [&](int rank) { return output_.at(rank * shape_.count); };
    add_steps([&](Builder& steps) {
      for (int step = 1; step < placement_.hosts(); ++step) {
        const int giver = plan_.rail[(host_ - step + placement_.hosts()) % placement_.hosts()];
        steps.receive(giver, block_of(giver), count_);
        steps.send(plan_.rail[(host_ + step) % placement_.hosts()], input_, count_);
      }
    });
    add_call(stages_.up, STRETTO_ALL_GATHER_V, 0, count_, input_, output_, {}, blocks_of(host_));
    for (int host = 0; host < placement_.hosts(); ++host) {
      if (host != host_) give_to_all(blocks_of(host), output_);
    }
  }

  // Short blocks travel in *bundles*: those of one host, padded to the length of the largest's.

  void scatter() {
    const Region own = scratch(carries() ? bundle() : 0);
    if (carries()) {
      const bool is_root = rank_ == shape_.root;
      const Region all = scratch(is_root ? bundle() * placement_.hosts() : 0);
      if (is_root) add_steps([&](Builder& steps) { pack(steps, input_, all, bundle()); });
      add_call(stages_.across, STRETTO_SCATTER, root_host(), bundle(), only_if(is_root, all), own);
    }
    add_call(stages_.down, STRETTO_SCATTER, carriers_.first, count_, only_if(carries(), own),
             output_);
  }

  void gather() {
    const Region own = gather_to_carrier(input_, count_);
    if (!carries()) return;
    const bool takes = shape_.kind == STRETTO_ALL_GATHER || rank_ == shape_.root;
    const Region all = scratch(takes ? bundle() * placement_.hosts() : 0);
    add_call(stages_.across, shape_.kind, root_host(), bundle(), own, only_if(takes, all));
    if (takes) add_steps([&](Builder& steps) { unpack(steps, all, output_); });
  }

  void all_gather() {
    gather();
    give_to_all(shares_of(count_ * placement_.size()), output_);
  }

  void all_to_all() {
    const std::size_t row = count_ * placement_.size();
    const std::size_t square = bundle() * placement_.largest_host();
    const Region rows = gather_to_carrier(input_, row);
    if (carries()) {
      const Region going = scratch(square * placement_.hosts());
      const Region coming = scratch(square * placement_.hosts());
      add_steps([&](Builder& steps) {
        for (int member = 0; member < members_; ++member)
          pack(steps, rows.at(member * row), going.at(member * bundle()), square);
      });
      add_call(stages_.across, STRETTO_ALL_TO_ALL, 0, square, going, coming);
      add_steps([&](Builder& steps) {
        for (int giver = 0; giver < placement_.size(); ++giver) {
          const Region from = coming.at(placement_.host_of(giver) * square +
                                        placement_.position_on_host(giver) * bundle());
          for (int member = 0; member < members_; ++member)
            steps.copy(from.at(member * count_), rows.at(member * row + giver * count_), count_);
        }
      });
    }
    Blocks blocks;
    for (int member = 0; member < members_; ++member) blocks.push_back({member * row, row});
    give_to_each(rows, blocks, row);
  }

  [[nodiscard]] std::size_t bundle() const { return count_ * placement_.largest_host(); }

  /// Calls `copy(rank, host, member, elements)` for each run of consecutive ranks on one host.
  template <class Copy>
  void for_each_run(Copy copy) const {
    for (int first = 0, end = 1; first < placement_.size(); first = end++) {
      const int host = placement_.host_of(first);
      while (end < placement_.size() && placement_.host_of(end) == host) ++end;
      copy(first, host, placement_.position_on_host(first), (end - first) * count_);
    }
  }

  void pack(Builder& steps, Region blocks, Region bundles, std::size_t stride) const {
    for_each_run([&](int rank, int host, int member, std::size_t count) {
      steps.copy(blocks.at(rank * count_), bundles.at(host * stride + member * count_), count);
    });
  }

  void unpack(Builder& steps, Region bundles, Region blocks) const {
    for_each_run([&](int rank, int host, int member, std::size_t count) {
      steps.copy(bundles.at(host * bundle() + member * count_), blocks.at(rank * count_), count);
    });
  }

  // Reductions.

  /// A team's result is as wide as its operands, and is one value. Where that will not do, it only
  /// brings the operands together.
  [[nodiscard]] bool team_reduces() const {
    return has_one_operand_ && shape_.partial_bytes == shape_.stored_bytes;
  }

  Region landing_for(std::size_t count) {
    return team_reduces() ? scratch(count, true) : scratch(count * members_);
  }

  [[nodiscard]] std::vector<Operand> operands_in(Region landing, std::size_t stride) const {
    const std::vector<int>& ranks = placement_.ranks_on(host_);
    if (landing.partial) return {{ranks.front(), ranks.front() + members_, landing}};
    std::vector<Operand> operands;
    operands.reserve(ranks.size());
    for (const int rank : ranks)
      operands.push_back({rank, rank + 1, landing.at(operands.size() * stride)});
    return operands;
  }

  /// Brings each member its share of every member's input. Unless the team reduces them, they land
  /// `stride` elements apart.
  void bring_up(const Blocks& shares, Region landing, std::size_t stride) {
    const std::size_t own = shares[me_].count;
    std::vector<Stage>& up = stages_.up;
    if (carriers_.count == 1) {
      add_call(up, team_reduces() ? STRETTO_REDUCE : STRETTO_GATHER, carriers_.first,
               shares[carriers_.first].count, input_, only_if(carries(), landing));
    } else if (suit_fixed_form(shares) && (team_reduces() || stride == own)) {
      add_call(up, team_reduces() ? STRETTO_REDUCE_SCATTER : STRETTO_ALL_TO_ALL, 0, own,
               input_.at(shares.front().offset), landing);
    } else if (team_reduces()) {
      add_call(up, STRETTO_REDUCE_SCATTER_V, 0, own, input_, landing, shares);
    } else {
      Blocks places;
      for (int member = 0; member < members_; ++member) places.push_back({member * stride, own});
      add_call(up, STRETTO_ALL_TO_ALL_V, 0, 0, input_, landing, shares, places);
    }
  }

  /// Leaves each share's result with its carrier on `root_host`, or else on every host.
  void reduce_shares(const Blocks& shares, std::optional<int> root_host, Region to) {
    const std::size_t count = shares[me_].count;
    const Region landing = members_ == 1 ? input_ : landing_for(count);
    if (members_ > 1) bring_up(shares, landing, count);
    if (!carries()) return;
    std::vector<Operand> operands = operands_in(landing, count);
    if (!plan_.is_offloaded) {
      return add_steps([&](Builder& steps) {
        BetweenHosts(steps, plan_.rail, operands, count).reduce(root_host, to, plan_.rail_link);
      });
    }
    const Region value = landing.partial ? landing : scratch(count, true);
    if (!landing.partial)
      add_steps([&](Builder& steps) { combine_run(steps, operands, value, count); });
    const bool takes = root_host.value_or(host_) == host_;
    add_call(stages_.across, root_host ? STRETTO_REDUCE : STRETTO_ALL_REDUCE, root_host.value_or(0),
             count, value, only_if(takes, value));
    if (takes) stages_.across.push_back({Stage::Does::finish, {}, count, value, to});
  }

  // Moving data on the host.

  /// Returns where the carrier has the members' blocks, with room for those of the largest host.
  Region gather_to_carrier(Region from, std::size_t count) {
    const Region all = scratch(carries() ? count * placement_.largest_host() : 0);
    add_call(stages_.up, STRETTO_GATHER, carriers_.first, count, from, only_if(carries(), all));
    return all;
  }

  /// Each member has its share of `data`, and gets the others'.
  void give_to_all(const Blocks& shares, Region data) {
    const auto [offset, count] = shares[me_];
    if (members_ == 1) return;
    if (carriers_.count == 1 && members_ > most_members_that_wait_for_all) {
      add_call(stages_.down, STRETTO_BCAST, carriers_.first, shares[carriers_.first].count, data,
               data);
    } else if (suit_fixed_form(shares)) {
      add_call(stages_.down, STRETTO_ALL_GATHER, 0, count, data.at(offset),
               data.at(shares.front().offset));
    } else {
      add_call(stages_.down, STRETTO_ALL_GATHER_V, 0, count, data.at(offset), data, {}, shares);
    }
  }

  /// The only carrier has each member's output, of `count` elements, among the blocks of `data`.
  void give_to_each(Region data, const Blocks& blocks, std::size_t count) {
    if (members_ > most_members_that_wait_for_all) {
      add_call(stages_.down, STRETTO_SCATTER_V, carriers_.first, count, only_if(carries(), data),
               output_, carries() ? blocks : Blocks());
    } else {
      add_call(stages_.down, STRETTO_ALL_TO_ALL_V, 0, 0, data, output_,
               carries() ? blocks : Blocks(members_), shares_of(count));
    }
  }

  /// By member. Those that carry nothing have empty ones.
  [[nodiscard]] Blocks shares_of(std::size_t count) const {
    Blocks shares(members_);
    for (int rail = 0; rail < carriers_.count; ++rail)
      shares[carriers_.first + rail] = share_of(count, carriers_.count, rail);
    return shares;
  }

  /// This piece of the blocks of a host's ranks.
  [[nodiscard]] Blocks blocks_of(int host) const {
    Blocks blocks;
    for (const int rank : placement_.ranks_on(host))
      blocks.push_back({rank * shape_.count, count_});
    return blocks;
  }

  /// That takes blocks of one length, which lie end to end.
  [[nodiscard]] bool suit_fixed_form(const Blocks& blocks) const {
    return members_ > most_members_that_prefer_v_forms &&
           std::ranges::adjacent_find(blocks, [](Block one, Block next) {
             return next != Block{one.offset + one.count, one.count};
           }) == blocks.end();
  }

  [[nodiscard]] bool carries() const { return !plan_.rail.empty(); }
  [[nodiscard]] bool is_only_carrier(int member) const {
    return carriers_.count == 1 && member == carriers_.first;
  }
  [[nodiscard]] int root_host() const { return placement_.host_of(shape_.root); }
  [[nodiscard]] int root_member() const { return placement_.position_on_host(shape_.root); }
  static std::optional<Region> only_if(bool is_used, Region region) {
    return is_used ? std::optional(region) : std::nullopt;
  }

  /// Its scratch begins after all that has been given out.
  [[nodiscard]] Builder builder() const {
    Builder steps(rank_, placement_, shape_, default_segment_bytes);
    steps.scratch(divide_up(stages_.scratch_bytes, shape_.stored_bytes), false);
    return steps;
  }

  Region scratch(std::size_t count, bool partial = false) {
    const Region region{stages_.scratch_bytes, partial ? shape_.partial_bytes : shape_.stored_bytes,
                        Area::scratch, partial};
    stages_.scratch_bytes += round_up(count * region.element_bytes, cache_line);
    return region;
  }

  template <class Body>
  void add_steps(Body body) {
    Builder steps = builder();
    body(steps);
    Schedule schedule = std::move(steps).finish("");
    stages_.scratch_bytes = schedule.scratch_bytes;
    stages_.across.push_back({.steps = std::move(schedule)});
  }

  void add_call(std::vector<Stage>& stages, stretto_kind kind, int root, std::size_t count,
                std::optional<Region> from, std::optional<Region> to, Blocks from_blocks = {},
                Blocks to_blocks = {}) const {
    const Kind& traits = kind_of(kind);
    const bool is_variable = traits.has(Kind::variable);
    if (is_variable && !traits.has(Kind::blocks_in)) from_blocks = {{0, count}};
    if (is_variable && !traits.has(Kind::blocks_out)) to_blocks = {{0, count}};
    const std::uint32_t width =
        traits.has(Kind::reduces) ? shape_.partial_bytes : shape_.stored_bytes;
    stages.push_back({Stage::Does::call,
                      {.kind = kind,
                       .count = is_variable ? 0 : count,
                       .root = traits.has_root() ? root : 0,
                       .stored_bytes = width,
                       .partial_bytes = width,
                       .any_order = shape_.any_order,
                       .input_blocks = std::move(from_blocks),
                       .output_blocks = std::move(to_blocks)},
                      count,
                      from,
                      to});
  }

  const Placement& placement_;
  const Shape& shape_;
  const LevelPlan& plan_;
  PieceStages stages_;
  Carriers carriers_;
  int rank_;
  int host_;
  int me_;
  int members_;
  std::size_t count_;
  Region input_;
  Region output_;
  bool has_one_operand_;  // the host's ranks make one subtree
};

}  // namespace

PieceStages list_stages(const Problem& problem, const LevelPlan& plan, Carriers carriers, int rank,
                        std::size_t count) {
  return Lister(problem, plan, carriers, rank, count).list();
}

}  // namespace stretto::detail
