#include "collectives/schedules/costs.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/machine.hpp"
#include "collectives/schedules/trees.hpp"
#include "collectives/schedules/variants.hpp"

namespace stretto::detail {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

double depth_of(double count) { return std::ceil(std::log2(count)); }

/// The two extra steps that a count other than a power of two costs.
double folds_of(double count) { return std::has_single_bit(static_cast<unsigned>(count)) ? 0 : 2; }

/// The terms of the cost formulas, in seconds where they are times. A *node* is a host, or a rank
/// when all share one host.
struct Terms {
  explicit Terms(const Problem& problem)
      : ranks(problem.placement.size()),
        hosts(problem.placement.hosts()),
        nodes(hosts > 1 ? hosts : ranks),
        crowd(hosts > 1 ? problem.placement.largest_host() : 1),
        subtrees(static_cast<double>(problem.placement.parts(problem.shape.any_order).size()) /
                 hosts),
        latency(problem.link.latency),
        overhead(overhead_of(problem.link)),
        bytes(static_cast<double>(problem.shape.count) * problem.shape.stored_bytes),
        stored(bytes / problem.link.bytes_per_second),
        partial(stored * problem.shape.partial_bytes / problem.shape.stored_bytes),
        copy(bytes / local_link.bytes_per_second),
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
  [[nodiscard]] double burst(double messages) const { return latency + 2 * overhead * messages; }
  [[nodiscard]] double local_burst(double messages) const {
    return has_two_levels ? local_link.latency + 2 * overhead_of(local_link) * messages : 0;
  }
  /// A message for each rank's block, which goes to each host once.
  [[nodiscard]] double burst_by_agents(double values) const {
    return burst(nodes * values - 2) + local_burst(ranks);
  }
  /// Many flows at once share links less well than one.
  [[nodiscard]] double crowding() const {
    return thinning_among(hosts) + std::log2(std::max(nodes - 1, 1.0)) / 16;
  }
  /// A tree over a host's ranks, whose steps each take so many times a copy.
  [[nodiscard]] double host_tree(double copies) const {
    return depth_of(crowd) * (local_link.latency + copies * copy);
  }
  /// To send a host's values, when each of its subtrees has one.
  [[nodiscard]] double outgoing() const {
    return subtrees >= crowd ? stored * crowd : subtrees * partial;
  }
  /// Each peer costs a connection, whose buffers and state crowd the adapter's caches and the
  /// host's. So a message for every rank of thousands must be worth much to be chosen.
  [[nodiscard]] double many_peers() const { return hosts > 1 && ranks >= 1024 ? 2 : 1; }
  /// A parent's messages share its link, so the first child, whose subtree is deepest, waits for
  /// them all. This is how many messages' time that makes along the deepest path.
  [[nodiscard]] static double down_a_tree(double count) {
    return depth_of(count) * (depth_of(count) + 1) / 2;
  }
  /// Of so many blocks, down binomial trees between the nodes and within them.
  [[nodiscard]] double tree_bcast(double blocks) const {
    return depth_of(nodes) * latency + host_tree(0) +
           blocks * (down_a_tree(nodes) * stored + down_a_tree(crowd) * copy);
  }

  double ranks;
  int hosts;
  double nodes;
  double crowd;     // the ranks of the largest node
  double subtrees;  // of the promised tree, on the average host
  double latency;
  double overhead;
  double bytes;
  double stored;   // to send one block
  double partial;  // to send it as partial results
  double copy;     // to move it within a host, or to read it as an operand
  double segments;
  double block_segments;  // of all the ranks' blocks together
  bool has_two_levels;
  bool splits_hosts;  // a host's ranks cannot be reduced to one value
};

/// Of another collective on the same ranks.
double lowest_cost(const Problem& problem, const Shape& shape) {
  const Problem other{problem.placement, shape, problem.link};
  return select_algorithm(other).cost(other);
}

}  // namespace

double tree_bcast_cost(const Problem& problem) { return Terms(problem).tree_bcast(1); }

double pipeline_cost(const Problem& problem) {
  const Terms t(problem);
  const double pieces = std::ceil(t.bytes * pipeline_pieces / default_segment_bytes);
  return (t.nodes - 2 + pieces) * (t.latency + t.stored / pieces) +
         (t.ranks - t.nodes) * (local_link.latency + t.copy / pieces);
}

double tree_blocks_cost(const Problem& problem) {
  const Terms t(problem);
  return depth_of(t.nodes * t.subtrees) * t.latency + depth_of(t.crowd) * local_link.latency +
         2 * t.ranks * t.stored * t.subtrees;
}

double direct_blocks_cost(const Problem& problem) {
  const Terms t(problem);
  return t.burst(t.ranks - 2) + t.ranks * t.stored;
}

double tree_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  return tree_blocks_cost(problem) + t.tree_bcast(t.ranks);
}

double direct_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  return t.burst_by_agents(1) +
         t.ranks * (t.remote() * t.stored * t.crowding() + t.copy * t.local());
}

double ring_all_gather_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.has_two_levels && t.hosts == 2) return never;  // it would send almost all blocks back
  // A rank takes the next block only when it has the last, so the slowest link sets the pace.
  return std::floor(t.ranks / 2) * t.burst(std::min(t.ranks - 2, 1.0)) +
         (t.ranks - 1) * std::max(t.stored, t.has_two_levels ? t.copy - t.latency / 2 : 0);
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

double doubling_reduce_scatter_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.splits_hosts) return never;
  return (depth_of(t.nodes) + folds_of(t.nodes)) * (t.latency + t.ranks * (t.partial + t.copy)) +
         t.host_tree(4 * t.ranks);
}

double direct_reduce_scatter_cost(const Problem& problem) {
  const Terms t(problem);
  return t.many_peers() *
         (t.block_segments * t.burst_by_agents(t.subtrees) +
          t.ranks * (t.remote() * t.outgoing() * t.crowding() + t.copy * (1 + t.local())));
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

double direct_all_to_all_cost(const Problem& problem) {
  const Terms t(problem);
  return t.many_peers() *
         (t.burst(t.ranks - 2) + t.crowd * t.ranks * t.remote() * t.stored * t.crowding());
}

double pairwise_cost(const Problem& problem) {
  const Terms t(problem);
  // In a round where a host's ranks pair with each other, they then wait for the other hosts.
  const double busy = t.has_two_levels && t.hosts > 2 ? 1 : t.remote();
  return t.many_peers() * ((t.ranks - 1) * t.latency +
                           t.crowd * t.ranks * busy * t.stored * thinning_among(t.hosts));
}

double bruck_cost(const Problem& problem) {
  const Terms t(problem);
  const double crossings = depth_of(t.nodes) + (t.has_two_levels ? 1 : 0);
  return depth_of(t.ranks) * (t.latency + t.ranks * t.copy) +
         t.ranks * t.stored * (1 + crossings * t.crowd / 2) * thinning_among(t.hosts);
}

double doubling_scan_cost(const Problem& problem) { return cheapest_variant(problem).seconds; }

double sliced_scan_cost(const Problem& problem) {
  const Terms t(problem);
  const Shape& shape = problem.shape;
  const std::size_t slice = shape.count / problem.placement.size();
  if (t.hosts == 1 || slice == 0) return never;
  const std::size_t passes =
      divide_up(4 * shape.count * shape.partial_bytes, problem.segment_bytes);
  const Shape slices{STRETTO_ALL_TO_ALL, divide_up(slice, passes), 0, shape.stored_bytes,
                     shape.stored_bytes};
  Shape rest = shape;
  rest.count %= problem.placement.size();
  return 2 * static_cast<double>(passes) * lowest_cost(problem, slices) +
         (depth_of(t.ranks) + 2) * t.copy + (rest.count == 0 ? 0 : lowest_cost(problem, rest));
}

double rails_cost(const Problem& problem) {
  const Terms t(problem);
  // Among a few ranks, direct exchange does the same.
  if (t.hosts == 1 || t.ranks <= (t.has_two_levels ? 4 : 8)) return never;
  return cheapest_variant(problem).seconds;
}

// The counts cost about as much as short blocks do after them. Where blocks are long, direct
// exchange would have needed neither.
double counted_cost(const Problem& problem) {
  if (problem.placement.hosts() == 1) return never;
  const double passes = problem.shape.kind == STRETTO_REDUCE_SCATTER_V ? 3 : 2;
  return passes * lowest_cost(problem, shape_of_slots(problem.shape));
}

}  // namespace stretto::detail
