// A library calls another's function through a slot that the loader fills. These refill some.
#pragma once

#include <string_view>

namespace stretto::preload {

/// Whether this file holds an MPI's Fortran bindings.
bool is_fortran_binding(std::string_view file);

/// Many Fortran bindings call PMPI_ functions, and so would pass this library by. This has them
/// call ours. They go on converting handles, statuses and array descriptors, as only they can.
void redirect_fortran_bindings();

/// A program may ask whether its MPI has a newer function by declaring it weak, as mpi4py does.
/// Where it has found ours and the MPI has none, this gives it back the null that it would have
/// had.
void hide_what_the_host_lacks();

}  // namespace stretto::preload
