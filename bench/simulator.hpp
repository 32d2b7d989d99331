#pragma once

#include "bench/config.hpp"

namespace bench {

/// Replays the schedules that the library would choose on `config.model`, and reports their times.
void run_simulation(const Config& config);

}  // namespace bench
