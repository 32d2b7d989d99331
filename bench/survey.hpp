#pragma once

#include <stretto/stretto.hpp>

#include "bench/report.hpp"

namespace bench {

/// Times each operation from its shortest size up, for as long as time and memory allow, and writes
/// the results and the topology to one file. All ranks of MPI_COMM_WORLD call it.
void survey(const Config& config, stretto::Communicator& world, const Measure& measure,
            std::size_t element_bytes);

}  // namespace bench
