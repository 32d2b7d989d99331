// Open MPI's Fortran bindings call PMPI_ functions, and so would pass this library by. These take
// their place, for mpif.h, `use mpi` and `use mpi_f08`. MPICH's call the C functions, except for
// those of mpi_f08 that take no buffer.
#include <mpi.h>
#include <stretto/codes.h>

#include <type_traits>

// In Open MPI, Fortran's MPI_IN_PLACE and MPI_BOTTOM are the addresses of these.
extern "C" [[gnu::weak]] int mpi_fortran_in_place_;
extern "C" [[gnu::weak]] int mpi_fortran_bottom_;

static_assert(std::is_same_v<MPI_Fint, int>, "a Fortran INTEGER must be an int");

namespace {

/// Fortran passes everything by address.
using Argument = void*;

template <class Parameter>
Parameter convert(Argument argument) {
  const auto integer = [argument] { return *static_cast<const MPI_Fint*>(argument); };
  if constexpr (std::is_same_v<Parameter, int>) {
    return integer();
  } else if constexpr (std::is_same_v<Parameter, MPI_Comm>) {
    return PMPI_Comm_f2c(integer());
  } else if constexpr (std::is_same_v<Parameter, MPI_Datatype>) {
    return PMPI_Type_f2c(integer());
  } else if constexpr (std::is_same_v<Parameter, MPI_Op>) {
    return PMPI_Op_f2c(integer());
  } else {
    if (argument == &mpi_fortran_in_place_) argument = MPI_IN_PLACE;
    if (argument == &mpi_fortran_bottom_) argument = MPI_BOTTOM;
    return static_cast<Parameter>(argument);
  }
}

/// With mpi_f08, `error` may be absent.
template <class... Parameters, class... Arguments>
void forward(int (*function)(Parameters...), MPI_Fint* error, Arguments... arguments) {
  const int result = function(convert<Parameters>(arguments)...);
  if (error != nullptr) *error = result;
}

int init() { return MPI_Init(nullptr, nullptr); }

int init_thread(int required, int* provided) {
  return MPI_Init_thread(nullptr, nullptr, required, provided);
}

int comm_free(int* handle) {
  MPI_Comm comm = PMPI_Comm_f2c(*handle);
  const int result = MPI_Comm_free(&comm);
  if (result == MPI_SUCCESS) *handle = PMPI_Comm_c2f(comm);
  return result;
}

}  // namespace

// The first n parameters, each followed by a comma, and the same as arguments.
#define P0
#define P1 Argument a,
#define P2 P1 Argument b,
#define P5 P2 Argument c, Argument d, Argument e,
#define P6 P5 Argument f,
#define P7 P6 Argument g,
#define P8 P7 Argument h,
#define P9 P8 Argument i,
#define A0
#define A1 , a
#define A2 A1, b
#define A5 A2, c, d, e
#define A6 A5, f
#define A7 A6, g
#define A8 A7, h
#define A9 A8, i

#define MODERN(name, function, n)                                    \
  extern "C" STRETTO_EXPORT void name##_f08_(P##n MPI_Fint* error) { \
    forward(function, error A##n);                                   \
  }

#ifdef OPEN_MPI
// Compilers spell a Fortran name in four ways.
#define ALIAS(alias_name, name) \
  extern "C" STRETTO_EXPORT     \
      [[gnu::alias(#name)]] decltype(name) alias_name; /* NOLINT(bugprone-macro-parentheses) */
#define BINDING(name, upper_case, function, n) \
  MODERN(name, function, n)                    \
  ALIAS(name, name##_f08_)                     \
  ALIAS(name##_, name##_f08_)                  \
  ALIAS(name##__, name##_f08_)                 \
  ALIAS(upper_case, name##_f08_)
#else
#define BINDING(name, upper_case, function, n) MODERN(name, function, n)
#endif

// NOLINTBEGIN(bugprone-reserved-identifier)
BINDING(mpi_init, MPI_INIT, init, 0)
BINDING(mpi_init_thread, MPI_INIT_THREAD, init_thread, 2)
BINDING(mpi_comm_free, MPI_COMM_FREE, comm_free, 1)
BINDING(mpi_barrier, MPI_BARRIER, MPI_Barrier, 1)
#ifdef OPEN_MPI
BINDING(mpi_bcast, MPI_BCAST, MPI_Bcast, 5)
BINDING(mpi_scatter, MPI_SCATTER, MPI_Scatter, 8)
BINDING(mpi_gather, MPI_GATHER, MPI_Gather, 8)
BINDING(mpi_allgather, MPI_ALLGATHER, MPI_Allgather, 7)
BINDING(mpi_alltoall, MPI_ALLTOALL, MPI_Alltoall, 7)
BINDING(mpi_scatterv, MPI_SCATTERV, MPI_Scatterv, 9)
BINDING(mpi_gatherv, MPI_GATHERV, MPI_Gatherv, 9)
BINDING(mpi_allgatherv, MPI_ALLGATHERV, MPI_Allgatherv, 8)
BINDING(mpi_alltoallv, MPI_ALLTOALLV, MPI_Alltoallv, 9)
BINDING(mpi_reduce, MPI_REDUCE, MPI_Reduce, 7)
BINDING(mpi_allreduce, MPI_ALLREDUCE, MPI_Allreduce, 6)
BINDING(mpi_scan, MPI_SCAN, MPI_Scan, 6)
BINDING(mpi_exscan, MPI_EXSCAN, MPI_Exscan, 6)
BINDING(mpi_reduce_scatter_block, MPI_REDUCE_SCATTER_BLOCK, MPI_Reduce_scatter_block, 6)
BINDING(mpi_reduce_scatter, MPI_REDUCE_SCATTER, MPI_Reduce_scatter, 6)
#endif
// NOLINTEND(bugprone-reserved-identifier)
