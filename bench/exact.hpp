#pragma once

#include "bench/config.hpp"

namespace stretto {
class Communicator;
}

namespace bench {

/// Times one of exact_op_names at each size. Collective.
void sweep_exact(const Config& config, stretto::Communicator& comm);

}  // namespace bench
