#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <span>
#include <vector>

#include "stretto/communicator.hpp"

namespace stretto {

/// Runs `body` on `size` new threads, one rank each, and returns when all have. If one throws, the
/// others' calls fail, and its exception is rethrown here.
STRETTO_EXPORT void run_threads(int size, const std::function<void(Communicator&)>& body,
                                const Options& options = {});

/// One communicator for each of `size` threads that the caller owns, in rank order.
STRETTO_EXPORT std::vector<Communicator> make_thread_communicators(int size,
                                                                   const Options& options = {});

namespace detail {
STRETTO_EXPORT void all_reduce_replicas(std::span<const Call> replicas);
}

/// Gives every buffer in `replicas` the result of an all_reduce with one rank for each. One caller
/// does it, on the cores that oneTBB offers, so a function given as `op` runs concurrently.
template <class Replicas, class Op>
  requires detail::Output<decltype(*std::begin(std::declval<Replicas&>()))> &&
           detail::OperatorFor<Op, decltype(*std::begin(std::declval<Replicas&>()))>
void all_reduce_replicas(Replicas&& replicas, Op op) {
  std::vector<detail::Call> calls;
  calls.reserve(std::size(replicas));
  for (auto&& replica : replicas) {
    static_assert(!detail::OnDevice<decltype(replica)>, "replicas are in host memory");
    calls.push_back(detail::make_reduction(STRETTO_ALL_REDUCE, replica, replica, op));
  }
  detail::all_reduce_replicas(calls);
}

}  // namespace stretto
