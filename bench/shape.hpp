// A benchmark case in the terms of schedules, for the tools that look at those without running
// them.
#pragma once

#include "bench/config.hpp"
#include "bench/dtypes.hpp"
#include "collectives/schedules/selection.hpp"

namespace bench {

/// All but the count.
inline stretto::detail::Shape shape_of(const Config& config) {
  constexpr std::array kinds{STRETTO_ALL_REDUCE, STRETTO_REDUCE,     STRETTO_REDUCE_SCATTER,
                             STRETTO_SCAN,       STRETTO_BCAST,      STRETTO_SCATTER,
                             STRETTO_GATHER,     STRETTO_ALL_GATHER, STRETTO_ALL_TO_ALL,
                             STRETTO_BARRIER};
  const Op op = ops_by_name().at(config.op);
  if (op == Op::ping_pong) throw std::runtime_error("ping_pong has no schedule");
  stretto::detail::Shape shape{.kind = kinds[static_cast<std::size_t>(op)],
                               .any_order = config.options.order == stretto::Order::any};
  for_each_dtype([&]<class T>(const char* name, T /*element*/) {
    if (name != config.dtype) return;
    shape.stored_bytes = sizeof(T);
    shape.partial_bytes = std::is_class_v<T> && op <= Op::scan ? sizeof(float) : sizeof(T);
  });
  return shape;
}

inline stretto::detail::Placement adjacent_placement(int ranks, int ranks_per_host) {
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = rank / ranks_per_host;
  return stretto::detail::Placement(hosts);
}

}  // namespace bench
