// The collectives that compute. Each returns false, having done nothing, if its datatype and
// operator are left to the host MPI. MPI requires those to be the same on all ranks.
#pragma once

#include <cstring>

#include "bindings/mpi/movement.hpp"

namespace stretto::preload {

inline const void* input_of(const void* send, void* receive) {
  return displaced(send == MPI_IN_PLACE ? receive : send, 0);
}

/// For those whose C functions take the same arguments.
template <auto Run>
bool reduce_everywhere(Adopted& comm, const void* send, void* receive, MPI_Count count,
                       MPI_Datatype type, MPI_Op op) {
  const auto served = arithmetic_of(type, op);
  if (!served) return false;
  check(Run(comm.comm, input_of(send, receive), displaced(receive, 0),
            checked_count(count) * served->parts, served->type, served->op, nullptr));
  return true;
}

inline bool reduce(Adopted& comm, const void* send, void* receive, MPI_Count count,
                   MPI_Datatype type, MPI_Op op, int root) {
  const auto served = arithmetic_of(type, op);
  if (!served) return false;
  void* out = is_root(comm, root) ? displaced(receive, 0) : nullptr;
  check(stretto_reduce(comm.comm, input_of(send, receive), out,
                       checked_count(count) * served->parts, served->type, served->op, root,
                       nullptr));
  return true;
}

template <class Count>
bool reduce_scatter_v(Adopted& comm, const void* send, void* receive, const Count* counts,
                      MPI_Datatype type, MPI_Op op) {
  const auto served = arithmetic_of(type, op);
  if (!served) return false;
  if (counts == nullptr) throw Failure{MPI_ERR_ARG};
  std::size_t before = 0;
  comm.input.counts.clear();
  for (int rank = 0; rank < comm.size; ++rank) {
    comm.input.counts.push_back(checked_count(counts[rank]) * served->parts);
    if (rank < comm.rank) before += counts[rank];
  }
  // In place, Stretto leaves the result in this rank's block, and MPI wants it at the start.
  const void* in = input_of(send, receive);
  void* out = displaced(receive, in == receive ? static_cast<MPI_Aint>(before * served->bytes) : 0);
  const std::size_t count = comm.input.counts[comm.rank];
  check(stretto_reduce_scatter_v(comm.comm, in, {comm.input.counts.data(), nullptr}, out, count,
                                 served->type, served->op, nullptr));
  if (out != receive) std::memmove(receive, out, counts[comm.rank] * served->bytes);
  return true;
}

}  // namespace stretto::preload
