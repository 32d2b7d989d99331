// Which calls run on two levels, on how many rails, and in what pieces.
#include "collectives/schedules/levels.hpp"

#include "collectives/arithmetic/order.hpp"
#include "collectives/schedules/stages.hpp"
#include "support/float_mode.hpp"

namespace stretto::detail {
namespace {

/// Another rail pays for its messages when it takes this much work from the others.
constexpr std::size_t bytes_worth_a_rail = 128 * kib;
/// A rail's part of a piece stays in the cache between its stages.
constexpr std::size_t usual_share_bytes = 256 * kib;
/// What a carrier may hold of one piece.
constexpr std::size_t most_held_bytes = 4 * mib;
/// From here on each rank carries the blocks of its own rail. Shorter ones are copied together.
constexpr std::size_t long_block_bytes = 8 * kib;
/// Limits on what one carrier may copy together, while the rest of its host waits.
constexpr std::size_t most_packed_bytes = 512 * kib;
constexpr std::size_t most_packed_blocks = 4096;

/// Whether the promised tree of these hosts' ranks is a tree on each under the promised tree of the
/// hosts. Each host holds one subtree.
bool is_tree_of_hosts(const Placement& placement, int first, int end) {
  if (end - first == 1) return true;
  const int begin = placement.ranks_on(first).front();
  const int ranks = placement.ranks_on(end - 1).back() + 1 - begin;
  const int middle = first + static_cast<int>(left_subtree(end - first));
  return placement.ranks_on(middle).front() == begin + static_cast<int>(left_subtree(ranks)) &&
         is_tree_of_hosts(placement, first, middle) && is_tree_of_hosts(placement, middle, end);
}

/// A team between the hosts takes one value from each, and combines them in the order of its own
/// size.
bool can_offload(const Placement& placement, const Shape& shape) {
  const Kind& kind = kind_of(shape.kind);
  if (!kind.has(Kind::reduces)) return !kind.has(Kind::blocks_in | Kind::blocks_out);
  return shape.any_order || (std::ssize(placement.parts(false)) == placement.hosts() &&
                             is_tree_of_hosts(placement, 0, placement.hosts()));
}

struct Spread {
  int rails;
  std::size_t piece;  // elements of each block
};

bool has_nothing_to_reduce_on_hosts(const Problem& problem) {
  return kind_of(problem.shape.kind).has(Kind::reduces) &&
         std::ssize(problem.placement.parts(problem.shape.any_order)) == problem.placement.size();
}

std::optional<Spread> spread_range(const Problem& problem, bool is_offloaded) {
  const Placement& placement = problem.placement;
  const Shape& shape = problem.shape;
  const std::size_t operands =
      kind_of(shape.kind).has(Kind::reduces) ? placement.largest_host() : 1;
  const std::size_t useful_rails = operands * shape.count * shape.stored_bytes / bytes_worth_a_rail;
  if (useful_rails > 1 && has_nothing_to_reduce_on_hosts(problem)) return std::nullopt;
  const std::size_t rails =
      is_offloaded ? 1 : std::clamp<std::size_t>(useful_rails, 1, placement.smallest_host());
  // Among many hosts a share is cut again, and takes more rounds.
  const std::size_t share_bytes = std::min(usual_share_bytes * std::min(placement.hosts() / 2, 4),
                                           most_held_bytes / std::max(operands, rails));
  return Spread{static_cast<int>(rails),
                rails * std::max<std::size_t>(share_bytes / shape.partial_bytes, 1)};
}

std::optional<Spread> spread_blocks(const Problem& problem) {
  const Placement& placement = problem.placement;
  const Shape& shape = problem.shape;
  const Kind& kind = kind_of(shape.kind);
  const std::size_t block_bytes = shape.count * shape.stored_bytes;
  const std::size_t crowd = placement.largest_host();
  if (block_bytes < long_block_bytes) {
    const std::size_t blocks =
        placement.hosts() * crowd * (kind.has(Kind::blocks_in) && !kind.has_root() ? crowd : 1);
    const bool is_transposed = kind.has(Kind::blocks_in) && kind.has(Kind::blocks_out);
    if (blocks * block_bytes > most_packed_bytes || (is_transposed && blocks > most_packed_blocks))
      return std::nullopt;
    return Spread{1, shape.count};
  }
  // In the other operations each long block has one giver and one taker, and goes straight there.
  const bool has_host_stage =
      shape.kind == STRETTO_ALL_GATHER ||
      (shape.kind == STRETTO_REDUCE_SCATTER && !has_nothing_to_reduce_on_hosts(problem));
  const std::size_t piece_bytes = std::min(usual_share_bytes, most_held_bytes / placement.size());
  if (!has_host_stage || placement.smallest_host() != placement.largest_host() ||
      piece_bytes < long_block_bytes / 2) {
    return std::nullopt;
  }
  return Spread{placement.largest_host(),
                std::max<std::size_t>(piece_bytes / shape.partial_bytes, 1)};
}

}  // namespace

std::optional<LevelPlan> plan_levels(const Problem& problem, bool may_offload, int rank) {
  const DefaultFloatMode mode;  // so that near ties fall the same way on every rank
  const Placement& placement = problem.placement;
  const Shape& shape = problem.shape;
  const Kind& kind = kind_of(shape.kind);
  if (kind.has(Kind::scans | Kind::variable)) return std::nullopt;
  LevelPlan plan;
  plan.is_offloaded = may_offload && can_offload(placement, shape);
  const std::optional<Spread> spread = kind.has(Kind::blocks_in | Kind::blocks_out)
                                           ? spread_blocks(problem)
                                           : spread_range(problem, plan.is_offloaded);
  if (!spread) return std::nullopt;
  plan.is_offloaded &= spread->rails == 1;
  plan.algorithm = spread->rails == 1 ? "one_carrier" : "many_carriers";
  plan.pieces = {shape.count, spread->piece};
  plan.rail_link = problem.link;
  plan.rail_link.bytes_per_second /= spread->rails;

  // A root carries its own data, unless that has to reach the team between the hosts.
  const bool root_carries = kind.has_root() && spread->rails == 1 && !plan.is_offloaded;
  const auto first_carrier_on = [&](int host) {
    return root_carries && host == placement.host_of(shape.root)
               ? placement.position_on_host(shape.root)
               : 0;
  };
  const int first_carrier = first_carrier_on(placement.host_of(rank));
  const int rail = placement.position_on_host(rank) - first_carrier;
  for (int host = 0; rail >= 0 && rail < spread->rails && host < placement.hosts(); ++host)
    plan.rail.push_back(placement.ranks_on(host)[first_carrier_on(host) + rail]);

  const Carriers carriers{first_carrier, spread->rails};
  const std::size_t pieces = plan.pieces.size();
  plan.last_piece = list_stages(problem, plan, carriers, rank, plan.pieces[pieces - 1].count);
  if (pieces > 1) plan.whole_piece = list_stages(problem, plan, carriers, rank, spread->piece);
  return plan;
}

}  // namespace stretto::detail
