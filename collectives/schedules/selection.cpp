#include "collectives/schedules/selection.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/trees.hpp"
#include "support/float_mode.hpp"

namespace stretto::detail {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

/// The terms of the cost formulas, in seconds where they are times. A *node* is a host, or a rank
/// when all share one host.
struct Terms {
  explicit Terms(const Problem& problem)
      : ranks(problem.placement.size()),
        nodes(problem.placement.hosts() > 1 ? problem.placement.hosts() : ranks),
        latency(problem.link.latency),
        bytes(static_cast<double>(problem.shape.count) * problem.shape.stored_bytes),
        stored(bytes / problem.link.bytes_per_second),
        partial(stored * problem.shape.partial_bytes / problem.shape.stored_bytes),
        segments(std::max(1.0, std::ceil(bytes / static_cast<double>(problem.segment_bytes)))),
        has_two_levels(problem.placement.has_two_levels()),
        splits_hosts(has_two_levels && !reduces_by_host(problem.placement, problem.shape)) {}

  [[nodiscard]] static double depth(double count) { return std::ceil(std::log2(count)); }
  /// The two extra steps that a count other than a power of two costs.
  [[nodiscard]] static double folds(double count) {
    return std::has_single_bit(static_cast<unsigned>(count)) ? 0 : 2;
  }
  /// The share of a message that leaves a node when it is cut among all.
  [[nodiscard]] double remote() const { return 1 - 1 / nodes; }
  /// Messages started together overlap, but each takes a rank some time.
  [[nodiscard]] double burst(double messages) const { return latency * (1 + messages / 3); }
  /// Many flows at once share links less well than one.
  [[nodiscard]] double crowding() const { return 1 + std::log2(std::max(nodes - 1, 1.0)) / 16; }
  /// Reducing takes time too, which tips large messages towards cutting the work up.
  [[nodiscard]] double arithmetic() const { return bytes / 8e9; }

  double ranks;
  double nodes;
  double latency;
  double bytes;
  double stored;   // to send one block
  double partial;  // to send it as partial results
  double segments;
  bool has_two_levels;
  bool splits_hosts;  // a host's ranks cannot be reduced to one value
};

template <double (*Formula)(const Terms&)>
double priced(const Problem& problem) {
  return Formula(Terms(problem));
}

double only_choice(const Terms& /*terms*/) { return 0; }

double tree_bcast_cost(const Terms& t) { return Terms::depth(t.nodes) * (t.latency + t.stored); }

double pipeline_cost(const Terms& t) {
  const double pieces = std::ceil(t.bytes * pipeline_pieces / default_segment_bytes);
  return (t.nodes - 2 + pieces) * (t.latency + t.stored / pieces);
}

double tree_blocks_cost(const Terms& t) {
  if (t.splits_hosts) return never;
  return Terms::depth(t.ranks) * t.latency + 2 * t.ranks * t.stored;
}

double direct_blocks_cost(const Terms& t) { return t.burst(t.ranks - 2) + t.ranks * t.stored; }

double tree_all_gather_cost(const Terms& t) {
  return tree_blocks_cost(t) + Terms::depth(t.nodes) * (t.latency + t.ranks * t.stored);
}

double direct_all_gather_cost(const Terms& t) {
  return t.burst(t.ranks - 2) + t.ranks * t.remote() * t.stored * t.crowding();
}

double ring_all_gather_cost(const Terms& t) { return (t.ranks - 1) * (t.latency + t.stored); }

double tree_reduce_cost(const Terms& t) {
  if (t.splits_hosts) return never;
  return Terms::depth(t.nodes) * (t.segments * t.latency + t.partial + t.arithmetic());
}

double direct_all_reduce_cost(const Terms& t) {
  const double outgoing = t.has_two_levels ? t.partial : t.stored;
  return 2 * t.segments * t.burst(t.ranks - 1) + (outgoing + t.stored) * t.remote() * t.crowding() +
         t.arithmetic() / 2;
}

double doubling_cost(const Terms& t) {
  if (t.splits_hosts) return never;
  const double steps = std::floor(std::log2(t.nodes)) + Terms::folds(t.nodes);
  const double first = t.has_two_levels ? t.partial : t.stored;
  return steps * (t.segments * t.latency + t.partial + t.arithmetic()) + first - t.partial;
}

double halving_doubling_cost(const Problem& problem) {
  const Terms t(problem);
  if (t.has_two_levels && !problem.placement.is_regular()) return never;
  const double steps = 2 * std::floor(std::log2(t.nodes)) + Terms::folds(t.nodes);
  return steps * t.segments * t.latency + (t.partial + t.stored) * t.remote() +
         Terms::folds(t.nodes) * t.stored + t.arithmetic() / 2;
}

double ring_cost(const Terms& t) {
  return 2 * (t.nodes - 1) * t.segments * t.latency + (t.partial + t.stored) * t.remote() +
         t.arithmetic() * (t.has_two_levels ? 2 : 0.5);
}

double doubling_reduce_scatter_cost(const Terms& t) {
  if (t.splits_hosts) return never;
  return (Terms::depth(t.nodes) + Terms::folds(t.nodes)) * (t.latency + t.ranks * t.partial);
}

double direct_all_to_all_cost(const Terms& t) {
  return t.burst(t.ranks - 2) + t.ranks * t.stored * t.crowding();
}

double pairwise_cost(const Terms& t) { return (t.ranks - 1) * t.latency + t.ranks * t.stored; }

double bruck_cost(const Terms& t) {
  return Terms::depth(t.ranks) * (t.latency + t.ranks * (t.stored / 2 + t.arithmetic())) +
         t.ranks * t.stored;
}

bool always(const Problem& /*problem*/) { return true; }

bool in_any_order(const Problem& problem) { return problem.shape.any_order; }

/// For algorithms that hold every rank's block in scratch, perhaps a few times over.
bool all_blocks_fit(const Problem& problem) {
  const std::size_t room = default_segment_bytes / 4 / problem.shape.partial_bytes;
  return problem.shape.count <= room / problem.placement.size();
}

// Of equal costs, the earlier wins.
constexpr auto table = std::to_array<Algorithm>({
    {STRETTO_BARRIER, "dissemination", dissemination_barrier, always, priced<only_choice>},
    {STRETTO_BCAST, "binomial", binomial_bcast, always, priced<tree_bcast_cost>},
    {STRETTO_BCAST, "pipeline", pipeline_bcast, always, priced<pipeline_cost>},
    {STRETTO_SCATTER, "direct_exchange", direct_scatter, always, priced<direct_blocks_cost>},
    {STRETTO_SCATTER, "binomial", binomial_scatter, all_blocks_fit, priced<tree_blocks_cost>},
    {STRETTO_GATHER, "direct_exchange", direct_gather, always, priced<direct_blocks_cost>},
    {STRETTO_GATHER, "binomial", binomial_gather, all_blocks_fit, priced<tree_blocks_cost>},
    {STRETTO_ALL_GATHER, "direct_exchange", direct_all_gather, always,
     priced<direct_all_gather_cost>},
    {STRETTO_ALL_GATHER, "binomial", binomial_all_gather, always, priced<tree_all_gather_cost>},
    {STRETTO_ALL_GATHER, "ring", ring_all_gather, always, priced<ring_all_gather_cost>},
    {STRETTO_ALL_TO_ALL, "direct_exchange", direct_all_to_all, always,
     priced<direct_all_to_all_cost>},
    {STRETTO_ALL_TO_ALL, "pairwise", pairwise_all_to_all, always, priced<pairwise_cost>},
    {STRETTO_ALL_TO_ALL, "bruck", bruck_all_to_all, all_blocks_fit, priced<bruck_cost>},
    {STRETTO_REDUCE, "binomial", binomial_reduce, always, priced<tree_reduce_cost>},
    {STRETTO_REDUCE, "direct_exchange", direct_reduce, always, priced<direct_all_reduce_cost>},
    {STRETTO_REDUCE_SCATTER, "direct_exchange", direct_reduce_scatter, always,
     priced<direct_all_gather_cost>},
    {STRETTO_REDUCE_SCATTER, "recursive_doubling", doubling_reduce_scatter, all_blocks_fit,
     priced<doubling_reduce_scatter_cost>},
    {STRETTO_ALL_REDUCE, "recursive_doubling", doubling_all_reduce, always, priced<doubling_cost>},
    {STRETTO_ALL_REDUCE, "halving_doubling", halving_doubling_all_reduce, always,
     halving_doubling_cost},
    {STRETTO_ALL_REDUCE, "direct_exchange", direct_all_reduce, always,
     priced<direct_all_reduce_cost>},
    {STRETTO_ALL_REDUCE, "ring", ring_all_reduce, in_any_order, priced<ring_cost>},
    {STRETTO_SCAN, "recursive_doubling", doubling_scan, always, priced<only_choice>},
    {STRETTO_EXCLUSIVE_SCAN, "recursive_doubling", doubling_scan, always, priced<only_choice>},
    {STRETTO_SCATTER_V, "direct_exchange", direct_scatter, always, priced<only_choice>},
    {STRETTO_GATHER_V, "direct_exchange", direct_gather, always, priced<only_choice>},
    {STRETTO_ALL_GATHER_V, "direct_exchange", direct_all_gather, always, priced<only_choice>},
    {STRETTO_ALL_GATHER_V, "ring", ring_all_gather, always, priced<ring_all_gather_cost>},
    {STRETTO_ALL_TO_ALL_V, "direct_exchange", direct_all_to_all, always, priced<only_choice>},
    {STRETTO_ALL_TO_ALL_V, "pairwise", pairwise_all_to_all, always, priced<only_choice>},
    {STRETTO_REDUCE_SCATTER_V, "direct_exchange", direct_reduce_scatter, always,
     priced<only_choice>},
});

}  // namespace

std::span<const Algorithm> all_algorithms() { return table; }

std::vector<std::string_view> algorithm_names() {
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm : table) {
    if (std::find(names.begin(), names.end(), algorithm.name) == names.end()) {
      names.emplace_back(algorithm.name);
    }
  }
  return names;
}

const Algorithm& select_algorithm(const Problem& problem, std::string_view preferred) {
  // With nothing to move, ranks still exchange messages, so that one with another count is noticed.
  const Algorithm* best = table.data();
  if (problem.shape.count == 0 && !problem.shape.is_variable()) return *best;
  const DefaultFloatMode mode;  // so that near ties fall the same way on every rank
  double lowest = never;
  for (const Algorithm& algorithm : table) {
    if (algorithm.kind != problem.shape.kind || !algorithm.applies(problem)) continue;
    if (algorithm.name == preferred) return algorithm;
    if (const double cost = algorithm.cost(problem); cost < lowest) {
      best = &algorithm;
      lowest = cost;
    }
  }
  if (best->kind != problem.shape.kind) throw std::logic_error("no schedule runs this collective");
  return *best;
}

Schedule build_schedule(const Algorithm& algorithm, const Problem& problem, int rank) {
  Builder steps(rank, problem.placement, problem.shape, problem.segment_bytes);
  algorithm.build(steps);
  return std::move(steps).finish(algorithm.name);
}

}  // namespace stretto::detail
