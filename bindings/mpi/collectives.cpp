// MPI's collectives, each in its blocking, non-blocking and persistent forms.
#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/pairwise.hpp"
#include "bindings/mpi/requests.hpp"
#include "bindings/mpi/serve.hpp"
#include "bindings/mpi/shortcuts.hpp"

namespace stretto::preload {
namespace {

template <Kind kind, class Describe>
[[gnu::always_inline]] inline int take_counted_shortcut(Communicator& comm, Describe describe) {
  // A shortcut that throws has taken part.
  struct Counter {
    Ledger& ledger;
    int status = STRETTO_OK;

    [[gnu::always_inline]] ~Counter() {
      current_shortcut.ledger = nullptr;
      if (status != declined) ledger.count_joint(kind);
    }
  } counter{comm.ledger};
  current_shortcut = {&comm.ledger, kind};
  return counter.status = take_shortcut<kind>(comm.channel, describe);
}

template <Kind kind, Form form, class Describe, class PassOn>
[[gnu::always_inline]] inline int enter(MPI_Comm handle, MPI_Request* request, Describe describe,
                                        PassOn pass_on) {
  if constexpr (form == blocking && kind < all_to_all_w) {
    Communicator* comm = find(handle);
    if (comm != nullptr && (comm->quick_kinds >> kind & 1U) != 0 && comm->owed == nullptr &&
        !has_running_requests()) {
      comm->keep_house();
      try {
        const int status = take_counted_shortcut<kind>(*comm, describe);
        if (status == STRETTO_OK) {
          end_joint_call(*comm, kind);
          return MPI_SUCCESS;
        }
        if (status != declined) throw_last_error(status);
      } catch (...) {
        return report(handle, current_failure(), Name{kind, form});
      }
    }
  }
  Stopwatch stopwatch({kind, form}, Fate::other_kind);
  if constexpr (kind < all_to_all_w) {
    const int code = serve({kind, form}, describe(), handle, request, stopwatch.fate);
    if (stopwatch.fate == Fate::served) return code;
  }
  return pass_on();
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FORM(name, kind, form, request, parameters, arguments, call)                       \
  ENTRY(name, parameters) {                                                                \
    return enter<kind, form>(                                                              \
        comm, request, [&]() __attribute__((always_inline)) { return Call{UNWRAP call}; }, \
        [&] { return NEXT(name) arguments; });                                             \
  }

#define PERSISTENT(name, kind, parameters, arguments, call)                     \
  FORM(name, kind, persistent, request,                                         \
       (UNWRAP parameters MPI_Comm comm, MPI_Info info, MPI_Request * request), \
       (UNWRAP arguments comm, info, request), call)

#define FORMS(name, started, suffix, kind, parameters, arguments, call)                            \
  FORM(MPI_##name##suffix, kind, blocking, nullptr, (UNWRAP parameters MPI_Comm comm),             \
       (UNWRAP arguments comm), call)                                                              \
  FORM(MPI_##started##suffix, kind, non_blocking, request,                                         \
       (UNWRAP parameters MPI_Comm comm, MPI_Request * request), (UNWRAP arguments comm, request), \
       call)                                                                                       \
  PERSISTENT(MPI_##name##_init##suffix, kind, parameters, arguments, call)

// Open MPI 4 has the persistent forms as an extension.
#define CLASSIC(name, started, ...)           \
  namespace classic {                         \
  FORMS(name, started, , __VA_ARGS__)         \
  PERSISTENT(MPIX_##name##_init, __VA_ARGS__) \
  }

// One rank may make the classic call and another its large-count twin, so both are taken.
#define COLLECTIVE(name, started, ...)  \
  CLASSIC(name, started, __VA_ARGS__)   \
  namespace large {                     \
  FORMS(name, started, _c, __VA_ARGS__) \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace classic {
using Count = int;
using Offset = int;
}  // namespace classic

namespace large {
using Count = MPI_Count;
using Offset = MPI_Aint;
}  // namespace large

// For each way of giving a buffer: its parameters, the arguments that pass them on, and its Buffer.
// clang-format off
#define TAKE(x) const void *x, Count x##_count, MPI_Datatype x##_type,
#define PASS(x) x, x##_count, x##_type,
#define READ(x) {x, x##_type, x##_count}
#define TAKE_V(x) const void *x, const Count *x##_counts, const Offset *x##_offsets, MPI_Datatype x##_type,
#define PASS_V(x) x, x##_counts, x##_offsets, x##_type,
#define READ_V(x) {x, x##_type, 0, x##_counts, x##_offsets}
#define TAKE_W(x) const void *x, const void *x##_counts, const void *x##_offsets, const void *x##_type,
#define PASS_W(x) PASS_V(x)
#define READ_W(x) {}

#define EXCHANGE(name, started, kind, IN, OUT) \
  COLLECTIVE(name, started, kind, (TAKE##IN(in) TAKE##OUT(out)), (PASS##IN(in) PASS##OUT(out)), \
             (READ##IN(in), READ##OUT(out)))
#define ROOTED(name, started, kind, IN, OUT) \
  COLLECTIVE(name, started, kind, (TAKE##IN(in) TAKE##OUT(out) int root,), \
             (PASS##IN(in) PASS##OUT(out) root,), (READ##IN(in), READ##OUT(out), {}, root))
#define REDUCTION(name, started, kind) \
  COLLECTIVE(name, started, kind, (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op,), \
             (in, out, count, type, op,), ({in, type, count}, {out, type, count}, op))

CLASSIC(Barrier, Ibarrier, STRETTO_BARRIER, (), (), ())
COLLECTIVE(Bcast, Ibcast, STRETTO_BCAST, (TAKE(data) int root,), (PASS(data) root,),
           (READ(data), READ(data), {}, root))
ROOTED(Scatter, Iscatter, STRETTO_SCATTER, , )
ROOTED(Scatterv, Iscatterv, STRETTO_SCATTER_V, _V, )
ROOTED(Gather, Igather, STRETTO_GATHER, , )
ROOTED(Gatherv, Igatherv, STRETTO_GATHER_V, , _V)
EXCHANGE(Allgather, Iallgather, STRETTO_ALL_GATHER, , )
EXCHANGE(Allgatherv, Iallgatherv, STRETTO_ALL_GATHER_V, , _V)
EXCHANGE(Alltoall, Ialltoall, STRETTO_ALL_TO_ALL, , )
EXCHANGE(Alltoallv, Ialltoallv, STRETTO_ALL_TO_ALL_V, _V, _V)
REDUCTION(Allreduce, Iallreduce, STRETTO_ALL_REDUCE)
REDUCTION(Scan, Iscan, STRETTO_SCAN)
REDUCTION(Exscan, Iexscan, STRETTO_EXCLUSIVE_SCAN)
REDUCTION(Reduce_scatter_block, Ireduce_scatter_block, STRETTO_REDUCE_SCATTER)
COLLECTIVE(Reduce, Ireduce, STRETTO_REDUCE,
           (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root,),
           (in, out, count, type, op, root,), ({in, type, count}, {out, type, count}, op, root))
COLLECTIVE(Reduce_scatter, Ireduce_scatter, STRETTO_REDUCE_SCATTER_V,
           (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op,),
           (in, out, counts, type, op,), ({in, type, 0, counts}, {out, type, 0, counts}, op))

// These are only counted.
EXCHANGE(Alltoallw, Ialltoallw, all_to_all_w, _W, _W)
EXCHANGE(Neighbor_allgather, Ineighbor_allgather, neighbor_all_gather, , )
EXCHANGE(Neighbor_allgatherv, Ineighbor_allgatherv, neighbor_all_gather_v, , _V)
EXCHANGE(Neighbor_alltoall, Ineighbor_alltoall, neighbor_all_to_all, , )
EXCHANGE(Neighbor_alltoallv, Ineighbor_alltoallv, neighbor_all_to_all_v, _V, _V)
EXCHANGE(Neighbor_alltoallw, Ineighbor_alltoallw, neighbor_all_to_all_w, _W, _W)
// clang-format on

}  // namespace stretto::preload
