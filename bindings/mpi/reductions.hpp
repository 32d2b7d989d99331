// The collectives that compute. Each returns false, having done nothing, if its datatype and
// operator are left to the host MPI. MPI requires those to be the same on all ranks.
#pragma once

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
  const void* in = input_of(send, receive);
  // The first rank of an exclusive scan gets no result, and need not give a buffer for one.
  if (Run == stretto_exclusive_scan && comm.rank == 0) receive = const_cast<void*>(in);
  check(Run(comm.comm, in, displaced(receive, 0), checked_count(count) * served->parts,
            served->type, served->op, nullptr));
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
  if (counts == nullptr) refuse(MPI_ERR_ARG);
  comm.input.counts.clear();
  for (int rank = 0; rank < comm.size; ++rank) {
    comm.input.counts.push_back(checked_count(counts[rank]) * served->parts);
  }
  // In place, MPI wants the result at the start of the buffer, and Stretto in this rank's block.
  const void* in = input_of(send, receive);
  const std::size_t bytes = counts[comm.rank] * served->bytes;
  const auto result = in == receive ? std::make_unique_for_overwrite<std::byte[]>(bytes) : nullptr;
  check(stretto_reduce_scatter_v(comm.comm, in, {comm.input.counts.data(), nullptr},
                                 result ? result.get() : displaced(receive, 0),
                                 comm.input.counts[comm.rank], served->type, served->op, nullptr));
  if (result)
    check(stretto_copy(comm.comm, result.get(), displaced(receive, 0), bytes, STRETTO_U8, nullptr));
  return true;
}

}  // namespace stretto::preload
