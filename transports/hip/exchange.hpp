// The module's part of the enqueued form.
#pragma once

#include "support/exchange.hpp"
#include "support/hip.hpp"

namespace stretto::detail::enqueued {

Runtime& hip_runtime();

// In exchange_kernel.cpp.
hipError_t load_kernels();
bool kernels_can_start_early();
hipError_t launch_round(hipStream_t stream, const Round& round, int most_blocks);

}  // namespace stretto::detail::enqueued
