// Tree steps that other algorithms build on. Roots are positions among the peers.
#pragma once

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

void tree_bcast(Builder& steps, const Peers& peers, int root, Region data, std::size_t count);

/// `to` is used at the root only. Every peer's `from` is partial, or none is.
void tree_reduce(Builder& steps, const Peers& peers, int root, Region from, Region to,
                 std::size_t count);

/// Empty messages up the tree to the first peer, or down from it.
void tree_signal(Builder& steps, const Peers& peers, bool upwards);

/// Whether a host may reduce all its ranks before anything leaves it.
inline bool reduces_by_host(const Placement& placement, const Shape& shape) {
  return placement.has_two_levels() && (placement.is_regular() || shape.any_order);
}

using AllReduce = void(Builder& steps, const Peers& peers, Region from, Region to,
                       std::size_t count);

/// Runs `all_reduce` among all ranks or, where reduces_by_host, among one leader for each host.
void all_reduce_by_host(Builder& steps, AllReduce* all_reduce, Region from, Region to,
                        std::size_t count);

}  // namespace stretto::detail
