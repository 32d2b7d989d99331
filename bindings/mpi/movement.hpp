// The collectives that only move data. All are served, as bytes. Each takes MPI's arguments, of
// which it reads only those that the standard makes significant on this rank.
#pragma once

#include "bindings/mpi/buffers.hpp"

namespace stretto::preload {

inline bool is_root(const Adopted& comm, int root) {
  if (root < 0 || root >= comm.size) refuse(MPI_ERR_ROOT);
  return comm.rank == root;
}

inline void check_own_block(std::size_t sent, std::size_t received) {
  if (sent != received) refuse_own_block(sent, received);
}

/// The usual case, which spares describing two buffers: a predefined type, and the same elements
/// in the other buffer if this rank has one. Nothing for any other.
inline std::optional<std::size_t> plain_bytes(MPI_Count count, MPI_Datatype type, bool has_other,
                                              MPI_Count other_count, MPI_Datatype other_type) {
  if (has_other && (type != other_type || count != other_count)) return std::nullopt;
  const std::size_t bytes = slot_of(type).bytes;
  return bytes != 0 ? std::optional(checked_count(count) * bytes) : std::nullopt;
}

inline bool barrier(Adopted& comm) {
  check(stretto_barrier(comm.comm, nullptr));
  return true;
}

inline bool bcast(Adopted& comm, void* buffer, MPI_Count count, MPI_Datatype type, int root) {
  const EqualBlocks data(buffer, count, type);
  if (is_root(comm, root)) data.load();
  check(stretto_bcast(comm.comm, data.data(), data.block_bytes(), STRETTO_U8, root, nullptr));
  if (comm.rank != root) data.store();
  return true;
}

inline bool scatter(Adopted& comm, const void* send, MPI_Count send_count, MPI_Datatype send_type,
                    void* receive, MPI_Count receive_count, MPI_Datatype receive_type, int root) {
  const bool gives = is_root(comm, root);
  const bool in_place = gives && receive == MPI_IN_PLACE;
  if (!in_place) {
    if (const auto bytes = plain_bytes(receive_count, receive_type, gives, send_count, send_type)) {
      check(stretto_scatter(comm.comm, gives ? displaced(send, 0) : nullptr, displaced(receive, 0),
                            *bytes, STRETTO_U8, root, nullptr));
      return true;
    }
  }
  const EqualBlocks in(send, gives ? send_count : 0, send_type, comm.size);
  const EqualBlocks out(receive, in_place ? 0 : receive_count, receive_type);
  if (gives && !in_place) check_own_block(in.block_bytes(), out.block_bytes());
  in.load();
  check(stretto_scatter(comm.comm, in.data(), in_place ? in.block(root) : out.data(),
                        (gives ? in : out).block_bytes(), STRETTO_U8, root, nullptr));
  out.store();
  return true;
}

/// Gather, allgather and alltoall. `run` takes the two buffers and the bytes in a block.
template <class Run>
bool collect(const Adopted& comm, bool takes, int input_blocks, const void* send,
             MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count receive_count,
             MPI_Datatype receive_type, Run run) {
  const bool in_place = takes && send == MPI_IN_PLACE;
  if (!in_place) {
    if (const auto bytes = plain_bytes(send_count, send_type, takes, receive_count, receive_type)) {
      check(run(displaced(send, 0), takes ? displaced(receive, 0) : nullptr, *bytes));
      return true;
    }
  }
  const EqualBlocks in(send, in_place ? 0 : send_count, send_type, input_blocks);
  const EqualBlocks out(receive, takes ? receive_count : 0, receive_type, comm.size);
  if (takes && !in_place) check_own_block(in.block_bytes(), out.block_bytes());
  (in_place ? out : in).load();
  check(run(in_place ? out.block(input_blocks == 1 ? comm.rank : 0) : in.data(), out.data(),
            (takes ? out : in).block_bytes()));
  out.store();
  return true;
}

inline bool gather(Adopted& comm, const void* send, MPI_Count send_count, MPI_Datatype send_type,
                   void* receive, MPI_Count receive_count, MPI_Datatype receive_type, int root) {
  return collect(comm, is_root(comm, root), 1, send, send_count, send_type, receive, receive_count,
                 receive_type, [&](const void* in, void* out, std::size_t bytes) {
                   return stretto_gather(comm.comm, in, out, bytes, STRETTO_U8, root, nullptr);
                 });
}

template <class... Buffers>
bool all_gather(Adopted& comm, Buffers... buffers) {
  return collect(comm, true, 1, buffers..., [&](const void* in, void* out, std::size_t bytes) {
    return stretto_all_gather(comm.comm, in, out, bytes, STRETTO_U8, nullptr);
  });
}

template <class... Buffers>
bool all_to_all(Adopted& comm, Buffers... buffers) {
  return collect(comm, true, comm.size, buffers...,
                 [&](const void* in, void* out, std::size_t bytes) {
                   return stretto_all_to_all(comm.comm, in, out, bytes, STRETTO_U8, nullptr);
                 });
}

// In place, a root of the next two has nothing to move to itself, so its block is left out.

template <class Count, class Offset>
bool scatter_v(Adopted& comm, const void* send, const Count* send_counts, const Offset* offsets,
               MPI_Datatype send_type, void* receive, MPI_Count receive_count,
               MPI_Datatype receive_type, int root) {
  const bool in_place = is_root(comm, root) && receive == MPI_IN_PLACE;
  const EqualBlocks out(receive, in_place ? 0 : receive_count, receive_type);
  VariableBlocks in(send, send_counts, offsets, send_type, comm.rank == root ? comm.size : 0,
                    comm.input, in_place ? root : -1);
  in.keep_clear_of(out.data(), out.block_bytes());
  in.load();
  check(stretto_scatter_v(comm.comm, in.data(), in.blocks(), out.data(), out.block_bytes(),
                          STRETTO_U8, root, nullptr));
  out.store();
  return true;
}

template <class Count, class Offset>
bool gather_v(Adopted& comm, const void* send, MPI_Count send_count, MPI_Datatype send_type,
              void* receive, const Count* receive_counts, const Offset* offsets,
              MPI_Datatype receive_type, int root) {
  const bool in_place = is_root(comm, root) && send == MPI_IN_PLACE;
  const EqualBlocks in(send, in_place ? 0 : send_count, send_type);
  VariableBlocks out(receive, receive_counts, offsets, receive_type,
                     comm.rank == root ? comm.size : 0, comm.output, in_place ? root : -1);
  out.keep_clear_of(in.data(), in.block_bytes());
  in.load();
  check(stretto_gather_v(comm.comm, in.data(), in.block_bytes(), out.data(), out.blocks(),
                         STRETTO_U8, root, nullptr));
  out.store();
  return true;
}

template <class Count, class Offset>
bool all_gather_v(Adopted& comm, const void* send, MPI_Count send_count, MPI_Datatype send_type,
                  void* receive, const Count* receive_counts, const Offset* offsets,
                  MPI_Datatype receive_type) {
  const bool in_place = send == MPI_IN_PLACE;
  const EqualBlocks in(send, in_place ? 0 : send_count, send_type);
  VariableBlocks out(receive, receive_counts, offsets, receive_type, comm.size, comm.output);
  out.keep_clear_of(in.data(), in.block_bytes());
  in_place ? out.load(comm.rank) : in.load();
  check(stretto_all_gather_v(comm.comm, in_place ? out.block(comm.rank) : in.data(),
                             in_place ? out.block_bytes(comm.rank) : in.block_bytes(), out.data(),
                             out.blocks(), STRETTO_U8, nullptr));
  out.store();
  return true;
}

template <class Count, class Offset>
bool all_to_all_v(Adopted& comm, const void* send, const Count* send_counts,
                  const Offset* send_offsets, MPI_Datatype send_type, void* receive,
                  const Count* receive_counts, const Offset* receive_offsets,
                  MPI_Datatype receive_type) {
  const VariableBlocks out(receive, receive_counts, receive_offsets, receive_type, comm.size,
                           comm.output);
  const bool in_place = send == MPI_IN_PLACE;
  VariableBlocks separate(send, send_counts, send_offsets, send_type, in_place ? 0 : comm.size,
                          comm.input);
  separate.keep_clear_of(out.data(), out.bytes());
  const auto& in = in_place ? out : separate;
  in.load();
  check(stretto_all_to_all_v(comm.comm, in.data(), in.blocks(), out.data(), out.blocks(),
                             STRETTO_U8, nullptr));
  out.store();
  return true;
}

}  // namespace stretto::preload
