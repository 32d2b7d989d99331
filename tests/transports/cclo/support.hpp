#pragma once

#include "tests/support/trial.hpp"
#include "tests/support/variable.hpp"
#include "transports/cclo/engine.hpp"

namespace test {

using namespace stretto::detail::fpga;

/// For opening devices and engines by hand, among threads.
inline stretto_roster roster_of(Communicator& comm) {
  const auto all_gather = [](void* context, const void* mine, void* all, std::size_t bytes) {
    auto& ranks = *static_cast<Communicator*>(context);
    ranks.all_gather(std::span(static_cast<const char*>(mine), bytes),
                     std::span(static_cast<char*>(all), bytes * ranks.size()));
    return STRETTO_DONE;
  };
  return {comm.rank(), comm.size(), &comm, all_gather, nullptr, 0, 10};
}

inline void on_threads(int size, const Body& body) {
  stretto::run_threads(size, body, {.transport = "threads"});
}

inline void on_cclo(int size, const Body& body, stretto::Order order = stretto::Order::fixed) {
  stretto::run_threads(size, body, {.transport = "cclo", .order = order});
}

}  // namespace test
