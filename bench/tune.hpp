#pragma once

#include <functional>

#include "bench/config.hpp"
#include "stretto/communicator.hpp"

namespace bench {

/// Makes another communicator of the same ranks.
using Join = std::function<stretto::Communicator(const stretto::Options&)>;

/// Collective: times every algorithm, and writes the best into the file `config.tune`.
void tune(const Config& config, stretto::Communicator& comm, const Join& join);

}  // namespace bench
