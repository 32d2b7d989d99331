// For programs that use MPI themselves. It compiles against the program's own MPI.
#pragma once

#include <mpi.h>

#include "stretto/communicator.hpp"
#include "stretto/detail/mpi_bootstrap.hpp"

namespace stretto {

/// A new communicator with the ranks of `comm`. Collective. `comm` may be freed afterwards.
inline Communicator adopt(MPI_Comm comm, const Options& options = {}) {
  return Communicator(detail::mpi_bootstrap(comm, options), options);
}

}  // namespace stretto
