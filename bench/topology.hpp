// What a survey records of the machines that it runs on.
#pragma once

#include <nlohmann/json.hpp>
#include <stretto/stretto.hpp>

#include "bench/report.hpp"

namespace bench {

struct Topology {
  Json hosts;  // on rank 0, in the order of their first ranks
  std::size_t least_memory_per_rank = 0;
};

/// All ranks of MPI_COMM_WORLD call it.
Topology gather_topology(stretto::Communicator& world);

/// The host MPI's name and version.
std::string mpi_release();

}  // namespace bench
