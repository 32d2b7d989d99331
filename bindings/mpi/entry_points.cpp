// The MPI functions that this library takes over.
#include "bindings/mpi/reductions.hpp"

using namespace stretto::preload;

namespace {

template <class Serve, class PassOn>
int route(stretto_kind kind, MPI_Comm comm, Serve serve, PassOn pass_on) {
  try {
    if (Adopted* adopted = find(comm); adopted != nullptr && serve(*adopted)) {
      ++adopted->served[kind];
      return MPI_SUCCESS;
    }
  } catch (...) {
    return handle_exception(comm);
  }
  count_passed_on(kind);
  return pass_on();
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define UNWRAP(...) __VA_ARGS__

#define ENTRY_POINT(name, kind, serve, parameters, arguments)                                   \
  extern "C" STRETTO_EXPORT [[gnu::flatten]] int MPI_##name(UNWRAP parameters, MPI_Comm comm) { \
    return route(                                                                               \
        kind, comm, [&](Adopted& adopted) { return serve(adopted, UNWRAP arguments); },         \
        [&] { return PMPI_##name(UNWRAP arguments, comm); });                                   \
  }

// One rank may make the classic call and another its large-count twin, so both are taken.
#define TWIN(space, count_type, offset_type, ...) \
  namespace space {                               \
  using Count = count_type;                       \
  using Offset = offset_type;                     \
  ENTRY_POINT(__VA_ARGS__)                        \
  }
#if MPI_VERSION >= 4
#define COLLECTIVE(name, ...)                \
  TWIN(classic, int, int, name, __VA_ARGS__) \
  TWIN(large, MPI_Count, MPI_Aint, name##_c, __VA_ARGS__)
#else
#define COLLECTIVE(name, ...) TWIN(classic, int, int, name, __VA_ARGS__)
#endif
// NOLINTEND(bugprone-macro-parentheses)

// Parameters, and the arguments that pass them on.
#define SEND const void *send, Count send_count, MPI_Datatype send_type
#define SENT send, send_count, send_type
#define RECEIVE void *receive, Count receive_count, MPI_Datatype receive_type
#define RECEIVED receive, receive_count, receive_type
#define SEND_V \
  const void *send, const Count *send_counts, const Offset *from, MPI_Datatype send_type
#define SENT_V send, send_counts, from, send_type
#define RECEIVE_V \
  void *receive, const Count *receive_counts, const Offset *to, MPI_Datatype receive_type
#define RECEIVED_V receive, receive_counts, to, receive_type
#define REDUCE const void *send, void *receive, Count count, MPI_Datatype type, MPI_Op op
#define REDUCED send, receive, count, type, op

COLLECTIVE(Bcast, STRETTO_BCAST, bcast, (RECEIVE, int root), (RECEIVED, root))
COLLECTIVE(Scatter, STRETTO_SCATTER, scatter, (SEND, RECEIVE, int root), (SENT, RECEIVED, root))
COLLECTIVE(Gather, STRETTO_GATHER, gather, (SEND, RECEIVE, int root), (SENT, RECEIVED, root))
COLLECTIVE(Allgather, STRETTO_ALL_GATHER, all_gather, (SEND, RECEIVE), (SENT, RECEIVED))
COLLECTIVE(Alltoall, STRETTO_ALL_TO_ALL, all_to_all, (SEND, RECEIVE), (SENT, RECEIVED))
COLLECTIVE(Scatterv, STRETTO_SCATTER_V, scatter_v, (SEND_V, RECEIVE, int root),
           (SENT_V, RECEIVED, root))
COLLECTIVE(Gatherv, STRETTO_GATHER_V, gather_v, (SEND, RECEIVE_V, int root),
           (SENT, RECEIVED_V, root))
COLLECTIVE(Allgatherv, STRETTO_ALL_GATHER_V, all_gather_v, (SEND, RECEIVE_V), (SENT, RECEIVED_V))
COLLECTIVE(Alltoallv, STRETTO_ALL_TO_ALL_V, all_to_all_v, (SEND_V, RECEIVE_V), (SENT_V, RECEIVED_V))
COLLECTIVE(Reduce, STRETTO_REDUCE, reduce, (REDUCE, int root), (REDUCED, root))
COLLECTIVE(Allreduce, STRETTO_ALL_REDUCE, reduce_everywhere<stretto_all_reduce>, (REDUCE),
           (REDUCED))
COLLECTIVE(Scan, STRETTO_SCAN, reduce_everywhere<stretto_scan>, (REDUCE), (REDUCED))
COLLECTIVE(Exscan, STRETTO_EXCLUSIVE_SCAN, reduce_everywhere<stretto_exclusive_scan>, (REDUCE),
           (REDUCED))
COLLECTIVE(Reduce_scatter_block, STRETTO_REDUCE_SCATTER, reduce_everywhere<stretto_reduce_scatter>,
           (REDUCE), (REDUCED))
COLLECTIVE(Reduce_scatter, STRETTO_REDUCE_SCATTER_V, reduce_scatter_v,
           (const void* send, void* receive, const Count* counts, MPI_Datatype type, MPI_Op op),
           (send, receive, counts, type, op))

extern "C" {

STRETTO_EXPORT int MPI_Barrier(MPI_Comm comm) {
  return route(STRETTO_BARRIER, comm, barrier, [&] { return PMPI_Barrier(comm); });
}

STRETTO_EXPORT int MPI_Init(int* argc, char*** argv) {
  const int result = PMPI_Init(argc, argv);
  return result == MPI_SUCCESS ? start() : result;
}

STRETTO_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  const int result = PMPI_Init_thread(argc, argv, required, provided);
  return result == MPI_SUCCESS ? start() : result;
}

STRETTO_EXPORT int MPI_Comm_free(MPI_Comm* comm) { return free_communicator(comm); }
}
