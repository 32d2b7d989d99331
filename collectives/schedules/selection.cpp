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

double only_by_name(const Problem& /*problem*/) { return std::numeric_limits<double>::infinity(); }

bool always(const Problem& /*problem*/) { return true; }

bool in_any_order(const Problem& problem) { return problem.shape.any_order; }

/// For algorithms that send counts as data, which takes a whole element or more for each.
bool has_short_elements(const Problem& problem) { return problem.shape.stored_bytes <= 64; }

// Of equal costs, the earlier wins.
constexpr auto table = std::to_array<Algorithm>({
    {STRETTO_BARRIER, "dissemination", dissemination_barrier, always, only_choice},
    {STRETTO_BCAST, "binomial", binomial_bcast, always, tree_bcast_cost},
    {STRETTO_BCAST, "pipeline", pipeline_bcast, always, pipeline_cost},
    {STRETTO_BCAST, "rails", rails_bcast, always, rails_cost},
    {STRETTO_SCATTER, "direct_exchange", direct_scatter, always, direct_blocks_cost},
    {STRETTO_SCATTER, "binomial", binomial_scatter, all_blocks_fit, tree_blocks_cost},
    {STRETTO_GATHER, "direct_exchange", direct_gather, always, direct_blocks_cost},
    {STRETTO_GATHER, "binomial", binomial_gather, all_blocks_fit, tree_blocks_cost},
    {STRETTO_ALL_GATHER, "direct_exchange", direct_all_gather, always, direct_all_gather_cost},
    {STRETTO_ALL_GATHER, "binomial", binomial_all_gather, always, tree_all_gather_cost},
    {STRETTO_ALL_GATHER, "ring", ring_all_gather, always, ring_all_gather_cost},
    {STRETTO_ALL_GATHER, "rails", rails_all_gather, always, rails_cost},
    {STRETTO_ALL_TO_ALL, "direct_exchange", direct_all_to_all, always, direct_all_to_all_cost},
    {STRETTO_ALL_TO_ALL, "pairwise", pairwise_all_to_all, always, pairwise_cost},
    {STRETTO_ALL_TO_ALL, "bruck", bruck_all_to_all, all_blocks_fit, bruck_cost},
    {STRETTO_ALL_TO_ALL, "rails", rails_all_to_all, always, rails_cost},
    {STRETTO_REDUCE, "binomial", binomial_reduce, always, tree_reduce_cost},
    {STRETTO_REDUCE, "direct_exchange", direct_reduce, always, direct_reduce_cost},
    {STRETTO_REDUCE, "rails", rails_all_reduce, always, rails_cost},
    {STRETTO_REDUCE_SCATTER, "direct_exchange", direct_reduce_scatter, always,
     direct_reduce_scatter_cost},
    {STRETTO_REDUCE_SCATTER, "recursive_doubling", doubling_reduce_scatter, all_blocks_fit,
     doubling_reduce_scatter_cost},
    {STRETTO_REDUCE_SCATTER, "rails", rails_reduce_scatter, always, rails_cost},
    {STRETTO_ALL_REDUCE, "recursive_doubling", doubling_all_reduce, always, doubling_cost},
    {STRETTO_ALL_REDUCE, "halving_doubling", halving_doubling_all_reduce, always,
     halving_doubling_cost},
    {STRETTO_ALL_REDUCE, "direct_exchange", direct_all_reduce, always, direct_all_reduce_cost},
    {STRETTO_ALL_REDUCE, "ring", ring_all_reduce, in_any_order, ring_cost},
    {STRETTO_ALL_REDUCE, "binomial", binomial_all_reduce, always, tree_all_reduce_cost},
    {STRETTO_ALL_REDUCE, "rails", rails_all_reduce, always, rails_cost},
    {STRETTO_SCAN, "recursive_doubling", doubling_scan, always, doubling_scan_cost},
    {STRETTO_SCAN, "rails", sliced_scan, always, sliced_scan_cost},
    {STRETTO_EXCLUSIVE_SCAN, "recursive_doubling", doubling_scan, always, doubling_scan_cost},
    {STRETTO_EXCLUSIVE_SCAN, "rails", sliced_scan, always, sliced_scan_cost},
    // The counts of these may differ by rank, so their costs are those of empty blocks.
    {STRETTO_SCATTER_V, "direct_exchange", direct_scatter, always, direct_blocks_cost},
    {STRETTO_SCATTER_V, "binomial", counted_scatter, has_short_elements, counted_cost},
    {STRETTO_GATHER_V, "direct_exchange", direct_gather, always, direct_blocks_cost},
    {STRETTO_GATHER_V, "binomial", counted_gather, has_short_elements, counted_cost},
    {STRETTO_ALL_GATHER_V, "direct_exchange", direct_all_gather, always, direct_all_gather_cost},
    {STRETTO_ALL_GATHER_V, "ring", ring_all_gather, always, only_by_name},
    {STRETTO_ALL_GATHER_V, "rails", counted_all_gather, has_short_elements, counted_cost},
    {STRETTO_ALL_TO_ALL_V, "direct_exchange", direct_all_to_all, always, direct_all_to_all_cost},
    {STRETTO_ALL_TO_ALL_V, "pairwise", pairwise_all_to_all, always, only_by_name},
    {STRETTO_ALL_TO_ALL_V, "rails", counted_all_to_all, has_short_elements, counted_cost},
    {STRETTO_REDUCE_SCATTER_V, "direct_exchange", direct_reduce_scatter, always,
     direct_reduce_scatter_cost},
    {STRETTO_REDUCE_SCATTER_V, "rails", counted_reduce_scatter, has_short_elements, counted_cost},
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
  Builder steps(rank, problem);
  algorithm.build(steps);
  return std::move(steps).finish(algorithm.name);
}

void add_collective(Builder& steps, const Shape& shape, Region input, Region output) {
  const Problem problem{steps.placement(), shape, steps.problem().link, default_segment_bytes,
                        steps.problem().variant};
  steps.embed(build_schedule(select_algorithm(problem), problem, steps.rank()), input, output);
}

}  // namespace stretto::detail
