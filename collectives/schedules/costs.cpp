#include "collectives/schedules/costs.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/trees.hpp"

namespace stretto::detail {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

// Of any host, beside which a network is slow.
constexpr double local_latency = 0.3e-6;
constexpr double local_bytes_per_second = 8e9;

double depth_of(double count) { return std::ceil(std::log2(count)); }

/// The two extra steps that a count other than a power of two costs.
double folds_of(double count) { return std::has_single_bit(static_cast<unsigned>(count)) ? 0 : 2; }

/// The terms of the cost formulas, in seconds where they are times. A *node* is a host, or a rank
/// when all share one host.
struct Terms {
  explicit Terms(const Problem& problem)
      : placement(problem.placement),
        ranks(problem.placement.size()),
        hosts(problem.placement.hosts()),
        nodes(hosts > 1 ? hosts : ranks),
        crowd(hosts > 1 ? problem.placement.largest_host() : 1),
        rails_each(crowd / std::min<double>(crowd, problem.placement.smallest_host())),
        subtrees(static_cast<double>(problem.placement.parts(problem.shape.any_order).size()) /
                 hosts),
        latency(problem.link.latency),
        bytes(static_cast<double>(problem.shape.count) * problem.shape.stored_bytes),
        stored(bytes / problem.link.bytes_per_second),
        partial(stored * problem.shape.partial_bytes / problem.shape.stored_bytes),
        copy(bytes / local_bytes_per_second),
        segments(std::max(1.0, std::ceil(bytes / static_cast<double>(problem.segment_bytes)))),
        block_segments(
            std::max(1.0, std::ceil(ranks * bytes / static_cast<double>(problem.segment_bytes)))),
        has_two_levels(problem.placement.has_two_levels()),
        splits_hosts(has_two_levels && !reduces_by_host(problem.placement, problem.shape)) {}

  /// The share of a message that leaves a node when it is cut among all.
  [[nodiscard]] double remote() const { return 1 - 1 / nodes; }
  /// The share that leaves a rank when it is cut among those of its host.
  [[nodiscard]] double local() const { return 1 - 1 / crowd; }
  /// Messages started together overlap, but each takes a rank some time.
  [[nodiscard]] double burst(double messages) const { return latency * (1 + messages / 3); }
  [[nodiscard]] double local_burst(double messages) const {
    return has_two_levels ? local_latency * (1 + messages / 3) : 0;
  }
  /// A message for each rank's block, which goes to each host once.
  [[nodiscard]] double burst_by_agents(double values) const {
    return burst(nodes * values - 2) + local_burst(ranks);
  }
  /// Many flows at once share links less well than one.
  [[nodiscard]] double crowding() const { return 1 + std::log2(std::max(nodes - 1, 1.0)) / 16; }
  /// A tree over a host's ranks, whose steps each take so many times a copy.
  [[nodiscard]] double host_tree(double copies) const {
    return depth_of(crowd) * (local_latency + copies * copy);
  }
  /// To send a host's values, when each of its subtrees has one.
  [[nodiscard]] double outgoing() const {
    return subtrees >= crowd ? stored * crowd : subtrees * partial;
  }
  /// The latency of one pass along the rails, with so many values from each host.
  [[nodiscard]] double rail_stages(double values) const {
    // Among a few ranks, direct exchange does the same.
    if (hosts == 1 || ranks <= (has_two_levels ? 4 : 8)) return never;
    double time = 0;
    for (const int radix : radices_on_host(placement)) time += local_burst(radix);
    for (const int radix : radices_between_hosts(placement))
      time += burst((radix - 1) * values * rails_each - 1);
    return time;
  }

  const Placement& placement;
  double ranks;
  int hosts;
  double nodes;
  double crowd;       // the ranks of the largest node
  double rails_each;  // of the smallest node's ranks
  double subtrees;    // of the promised tree, on the average host
  double latency;
  double bytes;
  double stored;   // to send one block
  double partial;  // to send it as partial results
  double copy;     // to move it within a host, or to read it as an operand
  double segments;
  double block_segments;  // of all the ranks' blocks together
  bool has_two_levels;
  bool splits_hosts;  // a host's ranks cannot be reduced to one value
};

}  // namespace

double tree_bcast_cost(const Problem& problem) {
  const Terms t(problem);
  return depth_of(t.nodes) * (t.latency + t.stored) + t.host_tree(1);
}

double pipeline_cost(const Problem& problem) {
  const Terms t(problem);
  const double pieces = std::ceil(t.bytes * pipeline_pieces / default_segment_bytes);
  return (t.nodes - 2 + pieces) * (t.latency + t.stored / pieces) +
         (t.ranks - t.nodes) * (local_latency + t.copy / pieces);
}

double rails_bcast_cost(const Problem& problem) {
  const Terms t(problem);
  return 2 * (t.segments * t.rail_stages(1) + t.stored * t.remote() + t.copy * t.local());
}

double tree_blocks_cost(const Problem& problem) {
  const Terms t(problem);
  return depth_of(t.nodes * t.subtrees) * t.latency + depth_of(t.crowd) * local_latency +
         2 * t.ranks * t.stored * t.subtrees;
}

double direct_blocks_cost(const Problem& problem) {
  const Terms t(problem);
  return t.burst(t.ranks - 2) + t.ranks * t.stored;
}

double tree_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  return tree_blocks_cost(problem) + depth_of(t.nodes) * (t.latency + t.ranks * t.stored) +
         t.host_tree(t.ranks);
}

double direct_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  return t.burst_by_agents(1) +
         t.ranks * (t.remote() * t.stored * t.crowding() + t.copy * t.local());
}

double ring_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.has_two_levels && t.hosts == 2) return never;  // it would send almost all blocks back
  // A step between hosts overlaps those within them.
  return (t.nodes - 1) * t.latency + (t.ranks - t.nodes) * t.latency / 3 +
         (t.ranks - 1) * std::max(t.stored, t.has_two_levels ? t.copy : 0);
}

double rails_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  return t.block_segments * t.rail_stages(1) +
         t.ranks * (t.remote() * t.stored + t.copy * (1 + t.local()));
}

double tree_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  return depth_of(t.nodes * t.subtrees) * (t.segments * t.latency + t.partial + t.copy) +
         t.host_tree(3) + (t.subtrees - 1) * t.partial;
}

double direct_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  if (!t.has_two_levels) return direct_all_reduce_cost(problem);
  // All hosts send to the root's, where a short message has few owners.
  const double owners = std::min(t.crowd, std::ceil(t.bytes * most_slices / default_segment_bytes));
  return t.segments * t.burst_by_agents(t.subtrees) + (t.nodes - 1) * t.outgoing() +
         3 * t.copy * t.crowd / owners;
}

double rails_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  return rails_all_reduce_cost(problem);
}

double doubling_reduce_scatter_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.splits_hosts) return never;
  return (depth_of(t.nodes) + folds_of(t.nodes)) * (t.latency + t.ranks * (t.partial + t.copy)) +
         t.host_tree(4 * t.ranks);
}

double direct_reduce_scatter_cost(const Problem& problem) {
  const Terms t(problem);
  return t.block_segments * t.burst_by_agents(t.subtrees) +
         t.ranks * (t.remote() * t.outgoing() * t.crowding() + t.copy * (1 + t.local()));
}

double rails_reduce_scatter_cost(const Problem& problem) {
  const Terms t(problem);
  return t.block_segments * t.rail_stages(t.subtrees) +
         t.ranks * (t.remote() * t.outgoing() + t.copy * (2 + t.local()));
}

double tree_all_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  return tree_reduce_cost(problem) + tree_bcast_cost(problem);
}

double doubling_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.splits_hosts) {
    // Every rank sends, over its host's one link.
    const double crossings = std::floor(std::log2(t.nodes * t.subtrees)) + folds_of(t.ranks) / 2;
    return crossings * (t.segments * t.latency + t.crowd * t.partial + t.copy) + t.host_tree(3);
  }
  const double steps = std::floor(std::log2(t.nodes)) + folds_of(t.nodes);
  const double first = t.has_two_levels ? t.partial : t.stored;
  return steps * (t.segments * t.latency + t.partial + t.copy) + first - t.partial + t.host_tree(4);
}

double halving_doubling_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.has_two_levels && !problem.placement.is_regular()) return never;
  const double steps = 2 * std::floor(std::log2(t.nodes)) + folds_of(t.nodes);
  return t.segments * (steps * t.latency + 2 * t.host_tree(0)) +
         (t.partial + t.stored) * t.remote() + folds_of(t.nodes) * (t.crowd * t.stored + t.copy) +
         t.copy * (0.5 + 3 * t.local());
}

double direct_all_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  return 2 * t.segments * t.burst(t.ranks - 1) +
         (t.outgoing() + t.stored) * t.remote() * t.crowding() + t.copy * (0.5 + 3 * t.local());
}

double ring_cost(const Problem& problem) {
  const Terms t(problem);
  return 2 * (t.nodes - 1) * t.segments * t.latency + (t.partial + t.stored) * t.remote() +
         t.copy / 2 + t.host_tree(4);
}

double rails_all_reduce_cost(const Problem& problem) {
  const Terms t(problem);
  return t.segments * (t.rail_stages(t.subtrees) + t.rail_stages(1)) +
         (t.outgoing() + t.stored) * t.remote() * 1.1 + t.copy * (0.5 + 3 * t.local());
}

double direct_all_to_all_cost(const Problem& problem) {
  const Terms t(problem);
  return t.burst(t.ranks - 2) + t.crowd * t.ranks * t.remote() * t.stored * t.crowding();
}

double pairwise_cost(const Problem& problem) {
  const Terms t(problem);
  return (t.ranks - 1) * t.latency + t.crowd * t.ranks * t.remote() * t.stored;
}

double bruck_cost(const Problem& problem) {
  const Terms t(problem);
  const double crossings = depth_of(t.nodes) + (t.has_two_levels ? 1 : 0);
  return depth_of(t.ranks) * (t.latency + t.ranks * t.copy) +
         t.ranks * t.stored * (1 + crossings * t.crowd / 2);
}

double rails_all_to_all_cost(const Problem& problem) {
  const Terms t(problem);
  if (!t.has_two_levels) return never;
  return t.block_segments * (t.burst(t.nodes * t.rails_each - 2) + t.local_burst(t.crowd)) +
         t.crowd * t.ranks * t.remote() * t.stored + 4 * t.ranks * t.copy * t.rails_each;
}

}  // namespace stretto::detail
