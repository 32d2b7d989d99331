// Each algorithm adds one rank's steps for the builder's shape. All are right in place, and all but
// the reducing ring keep the promised order. selection.cpp says when each applies and what it
// costs.
#pragma once

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

void binomial_bcast(Builder& steps);
void binomial_scatter(Builder& steps);
void binomial_gather(Builder& steps);
void binomial_all_gather(Builder& steps);
void binomial_reduce(Builder& steps);
void binomial_all_reduce(Builder& steps);

void dissemination_barrier(Builder& steps);
void doubling_all_reduce(Builder& steps);
void doubling_reduce_scatter(Builder& steps);
void halving_doubling_all_reduce(Builder& steps);

void direct_scatter(Builder& steps);
void direct_gather(Builder& steps);
void direct_all_gather(Builder& steps);
void direct_reduce(Builder& steps);
void direct_reduce_scatter(Builder& steps);
void direct_all_reduce(Builder& steps);

void pipeline_bcast(Builder& steps);
void ring_all_gather(Builder& steps);
void ring_all_reduce(Builder& steps);

void rails_bcast(Builder& steps);
void rails_all_gather(Builder& steps);
void rails_reduce_scatter(Builder& steps);
/// Also reduces to a root.
void rails_all_reduce(Builder& steps);

void doubling_scan(Builder& steps);
void sliced_scan(Builder& steps);
/// How many values the doubling scan combines in its step at `distance`: 2, or `wide`.
int scan_radix(const Placement& placement, int distance, int wide);

void counted_scatter(Builder& steps);
void counted_gather(Builder& steps);
void counted_all_gather(Builder& steps);
void counted_all_to_all(Builder& steps);
void counted_reduce_scatter(Builder& steps);
/// The collective in which those send their counts.
Shape shape_of_slots(const Shape& shape);

void rails_all_to_all(Builder& steps);
void direct_all_to_all(Builder& steps);
void pairwise_all_to_all(Builder& steps);
void bruck_all_to_all(Builder& steps);
/// For algorithms that hold every rank's block in scratch, perhaps a few times over.
bool all_blocks_fit(const Problem& problem);
/// Whether `rails_all_to_all` can send blocks through other ranks, which saves messages.
bool may_hop(const Problem& problem);

/// Direct exchange cuts a whole segment into no more.
inline constexpr std::size_t most_slices = 256;
/// A pipelined broadcast forwards this fraction of a segment at a time.
inline constexpr std::size_t pipeline_pieces = 8;

}  // namespace stretto::detail
