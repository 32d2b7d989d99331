// Modelled seconds for each algorithm. A cost is infinite where the algorithm is never worth it.
#pragma once

#include "collectives/schedules/selection.hpp"

namespace stretto::detail {

double tree_bcast_cost(const Problem& problem);
double pipeline_cost(const Problem& problem);

double tree_blocks_cost(const Problem& problem);
double direct_blocks_cost(const Problem& problem);

double tree_all_gather_cost(const Problem& problem);
double direct_all_gather_cost(const Problem& problem);
double ring_all_gather_cost(const Problem& problem);

double tree_reduce_cost(const Problem& problem);
double direct_reduce_cost(const Problem& problem);

double doubling_reduce_scatter_cost(const Problem& problem);
double direct_reduce_scatter_cost(const Problem& problem);

double tree_all_reduce_cost(const Problem& problem);
double doubling_cost(const Problem& problem);
double halving_doubling_cost(const Problem& problem);
double direct_all_reduce_cost(const Problem& problem);
double ring_cost(const Problem& problem);

double direct_all_to_all_cost(const Problem& problem);
double pairwise_cost(const Problem& problem);
double bruck_cost(const Problem& problem);

double doubling_scan_cost(const Problem& problem);
double sliced_scan_cost(const Problem& problem);

double rails_cost(const Problem& problem);
double counted_cost(const Problem& problem);

}  // namespace stretto::detail
