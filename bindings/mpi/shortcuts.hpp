// A short blocking call takes less time than describing it in general would. These make the common
// ones at once, with exactly the Stretto calls that a task would make, and return Stretto's status.
// `declined`, which is also Stretto's answer to a bad argument, means that nothing has happened.
#pragma once

#include "bindings/mpi/frames.hpp"
#include "bindings/mpi/pairwise.hpp"
#include "bindings/mpi/serve.hpp"

namespace stretto::preload {

inline constexpr int declined = STRETTO_INVALID_ARGUMENT;

/// The most that a shortcut copies through one buffer on the stack.
using StackBuffer = std::array<std::byte, 4 * detail::kib + 128>;

template <Kind kind>
[[gnu::always_inline]] inline int run_reduction(const Channel& channel, const void* in, void* out,
                                                std::size_t count, stretto_datatype type,
                                                const stretto_operator& op, int root) {
  if constexpr (kind == STRETTO_REDUCE) {
    return stretto_reduce(channel.comm.get(), in, out, count, type, op, root, nullptr);
  } else {
    constexpr auto run = kind == STRETTO_ALL_REDUCE       ? stretto_all_reduce
                         : kind == STRETTO_SCAN           ? stretto_scan
                         : kind == STRETTO_EXCLUSIVE_SCAN ? stretto_exclusive_scan
                                                          : stretto_reduce_scatter;
    return run(channel.comm.get(), in, out, count, type, op, nullptr);
  }
}

/// A short reduction of a predefined type that is not simply one of Stretto's own.
template <Kind kind>
[[gnu::noinline]] int reduce_on_stack(const Channel& channel, const void* in, void* out,
                                      MPI_Count elements, MPI_Datatype type, MPI_Op op, int root) {
  const Layout* layout = predefined(type).layout;
  if (kind == STRETTO_REDUCE_SCATTER || kind == STRETTO_EXCLUSIVE_SCAN || layout == nullptr ||
      in == nullptr || (out == nullptr && (kind != STRETTO_REDUCE || channel.rank == root)) ||
      has_gpu_runtime) {
    return declined;
  }
  const std::size_t bytes = elements * layout->bytes;
  Reduction reduction;
  if (bytes > shortest_piece || !reduction.choose(op, type, bytes, true)) return declined;
  const std::size_t count = bytes / reduction.unit;
  if (layout->is_dense(elements)) {
    return run_reduction<kind>(channel, in, out, count, reduction.type, reduction.op, root);
  }
  alignas(detail::cache_line) StackBuffer data;
  pack(*layout, static_cast<const std::byte*>(in), 0, bytes, data.data());
  const int status = run_reduction<kind>(channel, data.data(), data.data(), count, reduction.type,
                                         reduction.op, root);
  if (status != STRETTO_OK || out == nullptr) return status;
  unpack(*layout, static_cast<std::byte*>(out), 0, bytes, data.data());
  return status;
}

template <Kind kind>
[[gnu::always_inline]] inline int reduce_directly(const Channel& channel, const Call& call) {
  const Predefined& type = predefined(call.send.type);
  const Builtin builtin = builtin_for(type, call.op);
  const bool takes = kind != STRETTO_REDUCE || channel.rank == call.root;
  const void* in = call.send.address;
  void* out = takes ? const_cast<void*>(call.receive.address) : nullptr;
  if (call.send.count <= 0 || in == out || out == MPI_IN_PLACE) return declined;
  if (in == MPI_IN_PLACE) in = out;
  const std::size_t count = call.send.count * (type.numbers == Numbers::complex ? 2 : 1);
  if (builtin.op == STRETTO_NO_OP)
    return reduce_on_stack<kind>(channel, in, out, call.send.count, call.send.type, call.op,
                                 call.root);
  return run_reduction<kind>(channel, in, out, count, builtin.datatype(), builtin.operation(),
                             call.root);
}

[[gnu::always_inline]] inline int reduce_equal_counts(const Channel& channel, Call call) {
  const PerRank counts = call.send.counts;
  if (counts.address() == nullptr) return declined;
  for (int rank = 1; rank < channel.size; ++rank) {
    if (counts[rank] != counts[0]) return declined;
  }
  call.send.count = counts[0];
  const std::size_t bytes = counts[0] * predefined(call.send.type).dense_bytes;
  return is_short(bytes, channel.size) ? reduce_directly<STRETTO_REDUCE_SCATTER>(channel, call)
                                       : declined;
}

template <Kind kind>
[[gnu::always_inline]] inline int exchange_directly(const Channel& channel, const Call& call) {
  const auto& [send, receive, op, root] = call;
  const std::size_t bytes = receive.count * predefined(receive.type).dense_bytes;
  if (receive.count <= 0 || bytes == 0 || receive.address == MPI_IN_PLACE ||
      (bytes > shortest_piece && bytes > piece_bytes(channel.size))) {
    return declined;
  }
  void* out = const_cast<void*>(receive.address);
  const void* in = displaced(out, kind == STRETTO_ALL_GATHER ? bytes * channel.rank : 0);
  if (send.address != MPI_IN_PLACE) {
    if (send.address == in || send.type != receive.type || send.count != receive.count)
      return declined;
    in = send.address;
  }
  constexpr auto run = kind == STRETTO_ALL_GATHER ? stretto_all_gather : stretto_all_to_all;
  return run(channel.comm.get(), in, out, bytes, STRETTO_U8, nullptr);
}

/// A buffer of a predefined type without gaps.
template <Blocks form>
struct PlainSide {
  const Buffer& buffer;
  std::size_t element_bytes = 0;
  std::size_t longest = 0;

  /// False if it is any other, or if an argument is bad.
  [[gnu::always_inline]] bool read(int ranks) {
    element_bytes = predefined(buffer.type).dense_bytes;
    if (element_bytes == 0 || buffer.address == nullptr || buffer.address == MPI_IN_PLACE)
      return false;
    if constexpr (form == Blocks::listed) {
      if (buffer.counts.address() == nullptr || buffer.offsets.address() == nullptr) return false;
      for (int rank = 0; rank < ranks; ++rank) {
        if (buffer.counts[rank] < 0) return false;
        longest = std::max(longest, block_for(rank).bytes);
      }
      return true;
    }
    longest = buffer.count * element_bytes;
    return buffer.count >= 0;
  }

  [[nodiscard, gnu::always_inline]] Block block_for(int rank) const {
    const bool is_listed = form == Blocks::listed;
    const MPI_Count offset = is_listed               ? buffer.offsets[rank]
                             : form == Blocks::equal ? rank * buffer.count
                                                     : 0;
    return {displaced(buffer.address, offset * static_cast<MPI_Count>(element_bytes)),
            (is_listed ? buffer.counts[rank] : buffer.count) * element_bytes};
  }

  static void give(Block block, std::byte* to) { std::memcpy(to, block.address, block.bytes); }
  static void take(Block room, const std::byte* from) {
    std::memcpy(room.address, from, room.bytes);
  }
};

/// A broadcast's buffer, of any other type.
template <Blocks form>
struct PackedSide {
  static_assert(form == Blocks::one);

  const Buffer& buffer;
  const Layout* layout = nullptr;
  std::size_t longest = 0;

  [[gnu::always_inline]] bool read(int /*ranks*/) {
    if (buffer.count <= 0 || buffer.type == MPI_DATATYPE_NULL || buffer.address == nullptr ||
        buffer.address == MPI_IN_PLACE) {
      return false;
    }
    layout = &borrow_layout(buffer.type);
    longest = buffer.count * layout->bytes;
    return true;
  }

  [[nodiscard]] Block block_for(int /*rank*/) const {
    return {displaced(buffer.address, 0), longest};
  }
  void give(Block block, std::byte* to) const { pack(*layout, block.address, 0, block.bytes, to); }
  void take(Block room, const std::byte* from) const {
    unpack(*layout, room.address, 0, room.bytes, from);
  }
};

[[gnu::always_inline]] inline int all_gather_padded(const Channel& channel, const Call& call) {
  PlainSide<Blocks::one> in{call.send};
  PlainSide<Blocks::listed> out{call.receive};
  alignas(detail::cache_line) StackBuffer all;
  if (has_gpu_runtime || !out.read(channel.size) || out.longest == 0 ||
      !is_short(out.longest, channel.size) || out.longest * channel.size > all.size()) {
    return declined;
  }
  Block own = out.block_for(channel.rank);
  if (call.send.address != MPI_IN_PLACE) {
    if (!in.read(1) || in.longest != own.bytes || call.send.address == own.address) return declined;
    own = in.block_for(0);
  }
  std::byte* mine = &all[channel.rank * out.longest];
  std::memcpy(mine, own.address, own.bytes);
  const int status =
      stretto_all_gather(channel.comm.get(), mine, all.data(), out.longest, STRETTO_U8, nullptr);
  for (int rank = 0; rank < channel.size && status == STRETTO_OK; ++rank) {
    const Block room = out.block_for(rank);
    std::memcpy(room.address, &all[rank * out.longest], room.bytes);
  }
  return status;
}

/// For a rank whose own blocks fit in the frames. If those that come do not, a task takes over.
template <Kind kind, template <Blocks> class SideOf, class Describe>
[[gnu::always_inline]] inline int exchange_frames(Channel& channel, int size, Describe describe) {
  const Call call = describe();
  constexpr Shape shape = shapes[kind];
  if (has_gpu_runtime || call.root < 0 || call.root >= size) return declined;
  const Frames frames(kind, call.root, channel, size);
  SideOf<shape.in> in{call.send};
  SideOf<shape.out> out{call.receive};
  const bool has_both = frames.count > 1;
  const bool is_in_place = has_both && kind != STRETTO_ALL_TO_ALL_V &&
                           (frames.gives ? call.receive : call.send).address == MPI_IN_PLACE;
  const bool moves_own = has_both && !is_in_place;
  alignas(detail::cache_line) std::array<StackBuffer, kind == STRETTO_ALL_TO_ALL_V ? 2 : 1> buffers;
  if (((frames.gives || moves_own) && !in.read(size)) ||
      ((frames.takes || moves_own) && !out.read(size)) || !frames.fits(in.longest) ||
      frames.count * frames.bytes > sizeof(StackBuffer)) {
    return declined;
  }
  const bool may_be_empty =
      kind == STRETTO_BCAST || kind == STRETTO_SCATTER || kind == STRETTO_GATHER;
  if (may_be_empty && (frames.gives || moves_own ? in.longest : out.longest) == 0) return declined;
  if (const int peer = 1 - channel.rank; is_pairwise({kind, blocking}) &&
                                         (!frames.gives || in.block_for(peer).bytes == 0) &&
                                         (!frames.takes || out.block_for(peer).bytes == 0)) {
    return declined;
  }
  const Block own_in = moves_own ? in.block_for(channel.rank) : Block{};
  const Block own_out = moves_own ? out.block_for(channel.rank) : Block{};
  if (moves_own && (own_in.address == own_out.address || own_in.bytes > own_out.bytes))
    return declined;

  std::byte* given = buffers.front().data();
  std::byte* taken = buffers.back().data();
  std::size_t longest_given = 0;
  if (frames.gives) {
    frames.for_each([&](int peer, std::size_t /*offset*/) __attribute__((always_inline)) {
      longest_given = std::max(longest_given, in.block_for(peer).bytes);
    });
    frames.for_each([&](int peer, std::size_t offset) __attribute__((always_inline)) {
      const Block block = in.block_for(peer);
      in.give(block, given + offset);
      frames.seal(given + offset, block.bytes, longest_given);
    });
  }
  if (const int status = frames.exchange(given, taken, nullptr); status != STRETTO_OK)
    return status;
  std::size_t longest = longest_given;
  bool are_as_expected = true;
  if (frames.takes) {
    frames.for_each([&](int peer, std::size_t offset) __attribute__((always_inline)) {
      const Frames::Trailer trailer = frames.trailer_of(taken + offset);
      longest = std::max<std::size_t>(longest, trailer.longest);
      are_as_expected &= trailer.length == out.block_for(peer).bytes;
    });
  }
  if (!are_as_expected || !frames.fits(longest)) {
    finish_framed(kind, describe(), channel, taken, longest_given);
    return STRETTO_OK;
  }
  if (moves_own) std::memmove(own_out.address, own_in.address, own_in.bytes);
  if (frames.takes) {
    frames.for_each([&](int peer, std::size_t offset) __attribute__((always_inline)) {
      out.take(out.block_for(peer), taken + offset);
    });
  }
  frames.adapt(longest);
  return STRETTO_OK;
}

/// `describe` gives the Call. A rare path asks for its own, so that the usual one need not store
/// it.
template <Kind kind, class Describe>
[[gnu::always_inline]] inline int take_shortcut(Channel& channel, Describe describe) {
  const Call call = describe();
  if constexpr (kind == STRETTO_BARRIER) {
    return stretto_barrier(channel.comm.get(), nullptr);
  } else if constexpr (kind == STRETTO_REDUCE_SCATTER_V) {
    return reduce_equal_counts(channel, call);
  } else if constexpr (shapes[kind].reduces) {
    return reduce_directly<kind>(channel, call);
  } else if constexpr (kind == STRETTO_ALL_GATHER_V) {
    return all_gather_padded(channel, call);
  } else if constexpr (kind == STRETTO_ALL_GATHER || kind == STRETTO_ALL_TO_ALL) {
    return exchange_directly<kind>(channel, call);
  } else if constexpr (kind == STRETTO_BCAST) {
    return predefined(call.send.type).dense_bytes != 0
               ? exchange_frames<kind, PlainSide>(channel, channel.size, describe)
               : exchange_frames<kind, PackedSide>(channel, channel.size, describe);
  } else {
    // With a pair's size as a constant, the loops over ranks disappear.
    if (channel.size == 2) return exchange_frames<kind, PlainSide>(channel, 2, describe);
    if (is_pairwise({kind, blocking})) return declined;
    return exchange_frames<kind, PlainSide>(channel, channel.size, describe);
  }
}

}  // namespace stretto::preload
