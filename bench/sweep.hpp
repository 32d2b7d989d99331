#pragma once

#include "bench/config.hpp"

namespace bench {

/// Measures every size, on threads or as one of mpirun's ranks, and reports from rank 0.
void run_sweep(const Config& config);

}  // namespace bench
