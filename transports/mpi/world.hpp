#pragma once

#include <atomic>

#include "stretto/communicator.hpp"

/// The bootstrap of MPI_COMM_WORLD, exported by the mpi module. It starts MPI unless the program
/// has, and then ends it at exit unless a rank is missing by that time.
extern "C" STRETTO_EXPORT void stretto_mpi_world(const stretto::Options& options,
                                                 const std::atomic<bool>& is_a_rank_missing,
                                                 stretto::Bootstrap& bootstrap);

/// The bootstrap of the communicator with this Fortran handle.
extern "C" STRETTO_EXPORT void stretto_mpi_adopt(int handle, const stretto::Options& options,
                                                 stretto::Bootstrap& bootstrap);
