// A benchmark case in the terms of schedules, for the tools that look at those without running
// them.
#pragma once

#include "bench/config.hpp"
#include "bench/dtypes.hpp"
#include "collectives/schedules/selection.hpp"

namespace bench {

/// For a collective with equal blocks.
inline stretto_kind kind_of(Op op) {
  static const std::map<Op, stretto_kind> kinds{{Op::all_reduce, STRETTO_ALL_REDUCE},
                                                {Op::reduce, STRETTO_REDUCE},
                                                {Op::reduce_scatter, STRETTO_REDUCE_SCATTER},
                                                {Op::scan, STRETTO_SCAN},
                                                {Op::exclusive_scan, STRETTO_EXCLUSIVE_SCAN},
                                                {Op::bcast, STRETTO_BCAST},
                                                {Op::scatter, STRETTO_SCATTER},
                                                {Op::gather, STRETTO_GATHER},
                                                {Op::all_gather, STRETTO_ALL_GATHER},
                                                {Op::all_to_all, STRETTO_ALL_TO_ALL},
                                                {Op::barrier, STRETTO_BARRIER}};
  return kinds.at(op);
}

/// All but the count.
inline stretto::detail::Shape shape_of(const Config& config) {
  const Op op = ops_by_name().at(config.op);
  if (!is_collective(op)) throw std::runtime_error(config.op + " has no schedule");
  if (is_variable(op)) throw std::runtime_error("the _v forms cannot be modelled");
  stretto::detail::Shape shape{.kind = kind_of(op),
                               .any_order = config.options.order == stretto::Order::any};
  for_each_dtype([&]<class T>(const char* name, T /*element*/) {
    if (name != config.dtype) return;
    shape.stored_bytes = sizeof(T);
    shape.partial_bytes = std::is_class_v<T> && reduces(op) ? sizeof(float) : sizeof(T);
  });
  return shape;
}

inline stretto::detail::Placement adjacent_placement(int ranks, int ranks_per_host) {
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = rank / ranks_per_host;
  return stretto::detail::Placement(hosts);
}

}  // namespace bench
