// Messages stay the host MPI's. But a peer may need one of our requests to advance before it can
// send or receive, so while any is running, the calls that block poll instead.
#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/requests.hpp"

namespace stretto::preload {

extern "C" int MPI_Wait(MPI_Request* handle, MPI_Status* status);

namespace {

using StartSend = int(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
constinit Entry start_send{"MPI_Isend"};
constinit Entry start_synchronous_send{"MPI_Issend"};

/// Returns once the host MPI's receive or probe would not wait for its sender to begin.
[[gnu::noinline]] int await_message(int source, int tag, MPI_Comm comm) try {
  int result = MPI_SUCCESS;
  advance_until([&] {
    int is_found = 0;
    if (!has_running_requests()) return true;
    result = PMPI_Iprobe(source, tag, comm, &is_found, MPI_STATUS_IGNORE);
    return result != MPI_SUCCESS || is_found != 0;
  });
  return result;
} catch (...) {
  return report(comm, current_failure());
}

template <class Receive>
[[gnu::always_inline]] inline int when_arrived(int source, int tag, MPI_Comm comm,
                                               Receive receive) {
  const int result = has_running_requests() ? await_message(source, tag, comm) : MPI_SUCCESS;
  return result == MPI_SUCCESS ? receive() : result;
}

[[gnu::noinline]] int send_polling(Entry& start, const void* data, int count, MPI_Datatype type,
                                   int peer, int tag, MPI_Comm comm) {
  MPI_Request request{};
  const int result = start.next<StartSend>()(data, count, type, peer, tag, comm, &request);
  return result == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : result;
}

}  // namespace

#define SEND(name, start)                                                                     \
  ENTRY(name,                                                                                 \
        (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)) { \
    return has_running_requests() ? send_polling(start, data, count, type, peer, tag, comm)   \
                                  : NEXT(name)(data, count, type, peer, tag, comm);           \
  }

SEND(MPI_Send, start_send)
SEND(MPI_Ssend, start_synchronous_send)

ENTRY(MPI_Recv, (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                 MPI_Status* status)) {
  return when_arrived(peer, tag, comm,
                      [&] { return NEXT(MPI_Recv)(data, count, type, peer, tag, comm, status); });
}

ENTRY(MPI_Sendrecv, (const void* in, int in_count, MPI_Datatype in_type, int target, int in_tag,
                     void* out, int out_count, MPI_Datatype out_type, int source, int out_tag,
                     MPI_Comm comm, MPI_Status* status)) {
  if (!has_running_requests()) {
    return NEXT(MPI_Sendrecv)(in, in_count, in_type, target, in_tag, out, out_count, out_type,
                              source, out_tag, comm, status);
  }
  static constinit Entry start_receive{"MPI_Irecv"};
  MPI_Request request{};
  int result =
      start_receive.next<StartSend>()(out, out_count, out_type, source, out_tag, comm, &request);
  if (result != MPI_SUCCESS) return result;
  result = send_polling(start_send, in, in_count, in_type, target, in_tag, comm);
  if (result != MPI_SUCCESS) PMPI_Cancel(&request);
  const int received = MPI_Wait(&request, status);
  return result != MPI_SUCCESS ? result : received;
}

ENTRY(MPI_Probe, (int peer, int tag, MPI_Comm comm, MPI_Status* status)) {
  return when_arrived(peer, tag, comm, [&] { return NEXT(MPI_Probe)(peer, tag, comm, status); });
}

ENTRY(MPI_Mprobe, (int peer, int tag, MPI_Comm comm, MPI_Message* message, MPI_Status* status)) {
  return when_arrived(peer, tag, comm,
                      [&] { return NEXT(MPI_Mprobe)(peer, tag, comm, message, status); });
}

ENTRY(MPI_Iprobe, (int peer, int tag, MPI_Comm comm, int* flag, MPI_Status* status)) {
  if (has_running_requests()) advance_requests();
  return NEXT(MPI_Iprobe)(peer, tag, comm, flag, status);
}

ENTRY(MPI_Improbe,
      (int peer, int tag, MPI_Comm comm, int* flag, MPI_Message* message, MPI_Status* status)) {
  if (has_running_requests()) advance_requests();
  return NEXT(MPI_Improbe)(peer, tag, comm, flag, message, status);
}

}  // namespace stretto::preload
