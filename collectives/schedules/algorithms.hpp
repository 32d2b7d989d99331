// Each algorithm adds one rank's steps for the builder's shape. All are right in place, and all but
// the reducing ring keep the promised order. selection.cpp says when each applies and what it
// costs.
#pragma once

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

void binomial_bcast(Builder& plan);
void binomial_scatter(Builder& plan);
void binomial_gather(Builder& plan);
void binomial_all_gather(Builder& plan);
void binomial_reduce(Builder& plan);

void dissemination_barrier(Builder& plan);
void doubling_all_reduce(Builder& plan);
void doubling_reduce_scatter(Builder& plan);
void doubling_scan(Builder& plan);
void halving_doubling_all_reduce(Builder& plan);

void direct_scatter(Builder& plan);
void direct_gather(Builder& plan);
void direct_all_gather(Builder& plan);
void direct_reduce(Builder& plan);
void direct_reduce_scatter(Builder& plan);
void direct_all_reduce(Builder& plan);

void pipeline_bcast(Builder& plan);
void ring_all_gather(Builder& plan);
void ring_all_reduce(Builder& plan);

void direct_all_to_all(Builder& plan);
void pairwise_all_to_all(Builder& plan);
void bruck_all_to_all(Builder& plan);

/// A pipelined broadcast forwards this fraction of a segment at a time.
inline constexpr std::size_t pipeline_pieces = 8;

}  // namespace stretto::detail
