// Fortran's MPI_Init, for mpif.h, `use mpi` and `use mpi_f08`. Once it has redirected the MPI's own
// bindings, they bring every call to this library's C functions, this one included.
#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/imports.hpp"

// MPI_Init has one parameter, so the other two pass through it unused.
#define FORTRAN_INIT(name)                                         \
  extern "C" STRETTO_EXPORT void name(void* a, void* b, void* c) { \
    static constinit stretto::preload::Entry entry{#name};         \
    stretto::preload::note_starter(__builtin_return_address(0));   \
    stretto::preload::redirect_fortran_bindings();                 \
    entry.next<decltype(name)>()(a, b, c);                         \
  }

// Compilers spell a Fortran name in several ways.
// NOLINTBEGIN(bugprone-reserved-identifier)
FORTRAN_INIT(mpi_init)
FORTRAN_INIT(mpi_init_)
FORTRAN_INIT(mpi_init__)
FORTRAN_INIT(MPI_INIT)
FORTRAN_INIT(mpi_init_f08_)
FORTRAN_INIT(mpi_init_thread)
FORTRAN_INIT(mpi_init_thread_)
FORTRAN_INIT(mpi_init_thread__)
FORTRAN_INIT(MPI_INIT_THREAD)
FORTRAN_INIT(mpi_init_thread_f08_)
// NOLINTEND(bugprone-reserved-identifier)
