// The commonest blocking calls are one Stretto call on the program's own buffers. These make it at
// once, exactly as a task would, and return its status. STRETTO_INVALID_ARGUMENT, from them or from
// Stretto, means that nothing has happened and that the call needs a closer look.
#pragma once

#include "bindings/mpi/transfer.hpp"

namespace stretto::preload {

/// Constants, since copying a struct that has just been written stalls the processor.
inline constexpr auto builtin_operators = [] {
  std::array<stretto_operator, STRETTO_USER_OP> all{};
  for (unsigned code = 0; code < all.size(); ++code) all[code].op = static_cast<stretto_op>(code);
  return all;
}();

template <Kind kind>
[[gnu::always_inline]] inline int reduce_directly(const Channel& channel, const Call& call) {
  const Predefined& type = predefined(call.send.type);
  const Builtin builtin = builtin_for(type, call.op);
  const bool takes = kind != STRETTO_REDUCE || channel.rank == call.root;
  const void* in = call.send.address;
  void* out = takes ? const_cast<void*>(call.receive.address) : nullptr;
  if (builtin.op == STRETTO_NO_OP || call.send.count <= 0 || in == out || out == MPI_IN_PLACE) {
    return STRETTO_INVALID_ARGUMENT;
  }
  if (in == MPI_IN_PLACE) in = out;
  const std::size_t count = call.send.count * (type.numbers == Numbers::complex ? 2 : 1);
  if (builtin.orders_integers && count * builtin.bytes <= longest_in_both_orders) {
    return STRETTO_INVALID_ARGUMENT;
  }
  stretto_comm* comm = channel.comm.get();
  const stretto_operator& op = builtin_operators[builtin.op];
  if constexpr (kind == STRETTO_REDUCE) {
    return stretto_reduce(comm, in, out, count, builtin.type, op, call.root, nullptr);
  } else {
    constexpr auto run = kind == STRETTO_ALL_REDUCE       ? stretto_all_reduce
                         : kind == STRETTO_SCAN           ? stretto_scan
                         : kind == STRETTO_EXCLUSIVE_SCAN ? stretto_exclusive_scan
                                                          : stretto_reduce_scatter;
    return run(comm, in, out, count, builtin.type, op, nullptr);
  }
}

template <Kind kind>
[[gnu::always_inline]] inline int exchange_directly(const Channel& channel, const Call& call) {
  const auto& [send, receive, op, root] = call;
  const std::size_t bytes = receive.count * predefined(receive.type).dense_bytes;
  if (receive.count <= 0 || bytes == 0 || receive.address == MPI_IN_PLACE ||
      (bytes > shortest_piece && bytes > piece_bytes(channel.size))) {
    return STRETTO_INVALID_ARGUMENT;
  }
  void* out = const_cast<void*>(receive.address);
  const void* in = displaced(out, kind == STRETTO_ALL_GATHER ? bytes * channel.rank : 0);
  if (send.address != MPI_IN_PLACE) {
    if (send.address == in || send.type != receive.type || send.count != receive.count) {
      return STRETTO_INVALID_ARGUMENT;
    }
    in = send.address;
  }
  constexpr auto run = kind == STRETTO_ALL_GATHER ? stretto_all_gather : stretto_all_to_all;
  return run(channel.comm.get(), in, out, bytes, STRETTO_U8, nullptr);
}

inline constexpr bool reduces_equal_blocks(Kind kind) {
  return kind == STRETTO_REDUCE || kind == STRETTO_ALL_REDUCE || kind == STRETTO_SCAN ||
         kind == STRETTO_EXCLUSIVE_SCAN || kind == STRETTO_REDUCE_SCATTER;
}

inline constexpr bool has_shortcut(Kind kind) {
  return kind == STRETTO_BARRIER || kind == STRETTO_ALL_GATHER || kind == STRETTO_ALL_TO_ALL ||
         reduces_equal_blocks(kind);
}

template <Kind kind>
[[gnu::always_inline]] inline int take_shortcut(const Channel& channel, const Call& call) {
  if constexpr (kind == STRETTO_BARRIER) {
    return stretto_barrier(channel.comm.get(), nullptr);
  } else if constexpr (reduces_equal_blocks(kind)) {
    return reduce_directly<kind>(channel, call);
  } else {
    return exchange_directly<kind>(channel, call);
  }
}

}  // namespace stretto::preload
