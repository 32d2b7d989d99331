// Which MPI this module uses. It links none, since one loaded too early would take the place of
// the program's own.
#pragma once

namespace stretto::detail {

/// Binds <mpi.h> to the MPI that the process has loaded. Throws if there is none.
void use_loaded_mpi();

/// Likewise, but a process that has none gets the one that goes with its launcher.
void use_or_load_mpi();

}  // namespace stretto::detail
