#include "collectives/schedules/selection.hpp"

#include <array>
#include <limits>
#include <stdexcept>

#include "collectives/schedules/algorithms.hpp"
#include "collectives/schedules/costs.hpp"
#include "support/float_mode.hpp"

namespace stretto::detail {
namespace {

double only_choice(const Problem& /*problem*/) { return 0; }

bool always(const Problem& /*problem*/) { return true; }

bool in_any_order(const Problem& problem) { return problem.shape.any_order; }

/// For algorithms that hold every rank's block in scratch, perhaps a few times over.
bool all_blocks_fit(const Problem& problem) {
  const std::size_t room = default_segment_bytes / 4 / problem.shape.partial_bytes;
  return problem.shape.count <= room / problem.placement.size();
}

// Of equal costs, the earlier wins.
constexpr auto table = std::to_array<Algorithm>({
    {STRETTO_BARRIER, "dissemination", dissemination_barrier, always, only_choice},
    {STRETTO_BCAST, "binomial", binomial_bcast, always, tree_bcast_cost},
    {STRETTO_BCAST, "pipeline", pipeline_bcast, always, pipeline_cost},
    {STRETTO_BCAST, "rails", rails_bcast, always, rails_bcast_cost},
    {STRETTO_SCATTER, "direct_exchange", direct_scatter, always, direct_blocks_cost},
    {STRETTO_SCATTER, "binomial", binomial_scatter, all_blocks_fit, tree_blocks_cost},
    {STRETTO_GATHER, "direct_exchange", direct_gather, always, direct_blocks_cost},
    {STRETTO_GATHER, "binomial", binomial_gather, all_blocks_fit, tree_blocks_cost},
    {STRETTO_ALL_GATHER, "direct_exchange", direct_all_gather, always, direct_all_gather_cost},
    {STRETTO_ALL_GATHER, "binomial", binomial_all_gather, always, tree_all_gather_cost},
    {STRETTO_ALL_GATHER, "ring", ring_all_gather, always, ring_all_gather_cost},
    {STRETTO_ALL_GATHER, "rails", rails_all_gather, always, rails_all_gather_cost},
    {STRETTO_ALL_TO_ALL, "direct_exchange", direct_all_to_all, always, direct_all_to_all_cost},
    {STRETTO_ALL_TO_ALL, "pairwise", pairwise_all_to_all, always, pairwise_cost},
    {STRETTO_ALL_TO_ALL, "bruck", bruck_all_to_all, all_blocks_fit, bruck_cost},
    {STRETTO_ALL_TO_ALL, "rails", rails_all_to_all, always, rails_all_to_all_cost},
    {STRETTO_REDUCE, "binomial", binomial_reduce, always, tree_reduce_cost},
    {STRETTO_REDUCE, "direct_exchange", direct_reduce, always, direct_reduce_cost},
    {STRETTO_REDUCE, "rails", rails_reduce, always, rails_reduce_cost},
    {STRETTO_REDUCE_SCATTER, "direct_exchange", direct_reduce_scatter, always,
     direct_reduce_scatter_cost},
    {STRETTO_REDUCE_SCATTER, "recursive_doubling", doubling_reduce_scatter, all_blocks_fit,
     doubling_reduce_scatter_cost},
    {STRETTO_REDUCE_SCATTER, "rails", rails_reduce_scatter, always, rails_reduce_scatter_cost},
    {STRETTO_ALL_REDUCE, "recursive_doubling", doubling_all_reduce, always, doubling_cost},
    {STRETTO_ALL_REDUCE, "halving_doubling", halving_doubling_all_reduce, always,
     halving_doubling_cost},
    {STRETTO_ALL_REDUCE, "direct_exchange", direct_all_reduce, always, direct_all_reduce_cost},
    {STRETTO_ALL_REDUCE, "ring", ring_all_reduce, in_any_order, ring_cost},
    {STRETTO_ALL_REDUCE, "binomial", binomial_all_reduce, always, tree_all_reduce_cost},
    {STRETTO_ALL_REDUCE, "rails", rails_all_reduce, always, rails_all_reduce_cost},
    {STRETTO_SCAN, "recursive_doubling", doubling_scan, always, only_choice},
    {STRETTO_EXCLUSIVE_SCAN, "recursive_doubling", doubling_scan, always, only_choice},
    {STRETTO_SCATTER_V, "direct_exchange", direct_scatter, always, only_choice},
    {STRETTO_GATHER_V, "direct_exchange", direct_gather, always, only_choice},
    {STRETTO_ALL_GATHER_V, "direct_exchange", direct_all_gather, always, only_choice},
    {STRETTO_ALL_GATHER_V, "ring", ring_all_gather, always, ring_all_gather_cost},
    {STRETTO_ALL_TO_ALL_V, "direct_exchange", direct_all_to_all, always, only_choice},
    {STRETTO_ALL_TO_ALL_V, "pairwise", pairwise_all_to_all, always, only_choice},
    {STRETTO_REDUCE_SCATTER_V, "direct_exchange", direct_reduce_scatter, always, only_choice},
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
  double lowest = std::numeric_limits<double>::infinity();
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
