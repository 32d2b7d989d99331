#include "bindings/mpi/pieces.hpp"

namespace stretto::preload {

bool InPieces::is_variable() const {
  return pairs_.to != nullptr || transfer_.kind == STRETTO_ALL_GATHER_V ||
         transfer_.kind == STRETTO_REDUCE_SCATTER_V;
}

std::size_t InPieces::length_of(const Side& side, std::size_t block) const {
  if (!is_variable()) return length_;
  if (pairs_.to != nullptr) {
    return (&side == &in_ ? pairs_.to
                          : pairs_.from)[side.blocks.size() > 1 ? block : transfer_.root];
  }
  // The receivers' counts rule, since they alone are known to all.
  const bool is_own_input = transfer_.kind == STRETTO_ALL_GATHER_V && &side == &in_;
  return (is_own_input ? transfer_.out.blocks[transfer_.channel->rank] : side.blocks[block]).bytes;
}

bool InPieces::is_usable(const Side& side) const {
  if (side.layout != nullptr) return false;
  // In place, MPI wants the result at the start of the buffer, and Stretto in this rank's block.
  if (transfer_.kind == STRETTO_REDUCE_SCATTER_V && transfer_.is_in_place && &side != &in_) {
    return false;
  }
  const std::byte* end = nullptr;
  for (std::size_t i = 0; i < side.blocks.size(); ++i) {
    const auto [address, bytes] = side.blocks[i];
    const std::size_t length = length_of(side, i);
    if (length == 0) continue;
    if (bytes < length) return false;
    if (end != nullptr && (is_variable() ? address < end : address != end)) return false;
    end = address + (is_variable() ? length : part_of(length));
  }
  return true;
}

InPieces::Placed InPieces::place(const Side& side, bool is_packed) {
  const std::size_t blocks = side.blocks.size();
  if (blocks == 0) return {};
  const std::size_t unit = transfer_.reduction.unit;
  const std::size_t first_bytes = part_of(length_of(side, 0));
  Placed placed{displaced(side.blocks[0].address, static_cast<std::ptrdiff_t>(done_)),
                unit == 1 ? first_bytes : first_bytes / unit};
  std::size_t total = first_bytes * blocks;
  if (is_variable() && blocks > 1) {
    transfer_.block_lists.resize(4 * blocks);
    std::size_t* numbers = &transfer_.block_lists[&side == &in_ ? 0 : 2 * blocks];
    placed = {nullptr, 0, {numbers, is_packed ? nullptr : &numbers[blocks]}};
    total = 0;
    for (std::size_t i = 0; i < blocks; ++i) {
      const std::size_t bytes = part_of(length_of(side, i));
      numbers[i] = unit == 1 ? bytes : bytes / unit;
      numbers[blocks + i] = 0;
      total += bytes;
      if (bytes == 0 || is_packed) continue;
      if (placed.data == nullptr) placed.data = side.blocks[i].address + done_;
      const std::size_t offset = side.blocks[i].address + done_ - placed.data;
      numbers[blocks + i] = unit == 1 ? offset : offset / unit;
    }
  }
  if (is_packed) {
    placed.data = (&side == &in_ ? transfer_.packed_in : transfer_.packed_out).reserve(total);
  }
  return placed;
}

void InPieces::load(std::byte* packed) const {
  const Side& out = transfer_.out;
  std::byte* next = packed;
  for (std::size_t i = 0; i < in_.blocks.size(); ++i) {
    const std::size_t bytes = part_of(length_of(in_, i));
    const std::size_t given = std::min(bytes, part_of(in_.blocks[i].bytes));
    in_.read(in_.blocks[i], done_, given, next);
    if (given < bytes) {
      // A block that is shorter than its room is filled up with what this rank has in such a room.
      const Block& room = out.blocks[in_.blocks.size() == 1 ? transfer_.channel->rank : i];
      const std::size_t end = std::min(bytes, part_of(room.bytes));
      if (given < end) out.read(room, done_ + given, end - given, next + given);
    }
    next += bytes;
  }
}

void InPieces::store() const {
  const Side& out = transfer_.out;
  std::byte* next = transfer_.packed_out.data();
  for (std::size_t i = 0; i < out.blocks.size(); ++i) {
    const std::size_t bytes = part_of(length_of(out, i));
    out.write(out.blocks[i], done_, std::min(bytes, part_of(out.blocks[i].bytes)), next);
    next += bytes;
  }
}

void InPieces::call(const Placed& in, const Placed& out, stretto_request** request) const {
  stretto_comm* comm = transfer_.channel->comm.get();
  const stretto_datatype type = transfer_.reduction.type;
  const stretto_operator& op = transfer_.reduction.op;
  const int root = transfer_.root;
  const bool gives = !in_.blocks.empty();
  const bool takes = !transfer_.out.blocks.empty();
  const std::size_t count = gives ? in.count : out.count;
  switch (transfer_.kind) {
    case STRETTO_BCAST:
      return check(stretto_bcast(comm, gives ? in.data : out.data, count, type, root, request));
    case STRETTO_SCATTER:
      return check(stretto_scatter(comm, in.data, takes ? out.data : in.data + root * count, count,
                                   type, root, request));
    case STRETTO_ALL_GATHER:
      return check(stretto_all_gather(comm, in.data, out.data, count, type, request));
    case STRETTO_ALL_TO_ALL:
      return check(stretto_all_to_all(comm, in.data, out.data, count, type, request));
    case STRETTO_ALL_GATHER_V:
      return check(stretto_all_gather_v(comm, in.data, count, out.data, out.blocks, type, request));
    case STRETTO_SCATTER_V:
      return check(
          stretto_scatter_v(comm, in.data, in.blocks, out.data, out.count, type, root, request));
    case STRETTO_GATHER:
    case STRETTO_GATHER_V:
      return check(
          stretto_gather_v(comm, in.data, in.count, out.data, out.blocks, type, root, request));
    case STRETTO_ALL_TO_ALL_V:
      return check(
          stretto_all_to_all_v(comm, in.data, in.blocks, out.data, out.blocks, type, request));
    case STRETTO_REDUCE:
      return check(stretto_reduce(comm, in.data, out.data, count, type, op, root, request));
    case STRETTO_ALL_REDUCE:
      return check(stretto_all_reduce(comm, in.data, out.data, count, type, op, request));
    case STRETTO_SCAN:
      return check(stretto_scan(comm, in.data, out.data, count, type, op, request));
    case STRETTO_EXCLUSIVE_SCAN:
      return check(stretto_exclusive_scan(comm, in.data, takes ? out.data : in.data, count, type,
                                          op, request));
    case STRETTO_REDUCE_SCATTER:
      return check(stretto_reduce_scatter(comm, in.data, out.data, count, type, op, request));
    case STRETTO_REDUCE_SCATTER_V:
      return check(stretto_reduce_scatter_v(comm, in.data, in.blocks, out.data, out.count, type, op,
                                            request));
    default: return check(stretto_barrier(comm, request));
  }
}

void InPieces::run_piece(stretto_request** request) {
  const bool packs_in = !is_usable(in_);
  packs_out_ = !is_usable(transfer_.out);
  const Placed in = place(in_, packs_in);
  if (packs_in) load(in.data);
  phase_ = moving;
  call(in, place(transfer_.out, packs_out_), request);
}

bool InPieces::begin(stretto_request** request) {
  const stretto_kind kind = transfer_.kind;
  const int rank = transfer_.channel->rank;
  if (!in_.blocks.empty() && !transfer_.out.blocks.empty() &&
      transfer_.reduction.op.op == STRETTO_NO_OP) {
    transfer_.check_room(rank, in_.block_for(rank).bytes, transfer_.out.block_for(rank).bytes);
  }
  const Reduction& reduction = transfer_.reduction;
  const bool may_pack = reduction.op.op == STRETTO_NO_OP || reduction.layout != nullptr ||
                        kind == STRETTO_REDUCE_SCATTER_V;
  if (!may_pack || length_ <= shortest_piece || length_ <= cut_length()) return false;
  answers_ = {length_, is_usable(in_) && is_usable(transfer_.out) ? 0U : 1U};
  phase_ = asking;
  check(stretto_all_reduce(transfer_.channel->comm.get(), answers_.data(), answers_.data(), 2,
                           STRETTO_U64, stretto_builtin(STRETTO_MAX), request));
  return true;
}

std::size_t InPieces::cut_length() const {
  const stretto_kind kind = transfer_.kind;
  const bool has_one_block = kind == STRETTO_BCAST || kind == STRETTO_REDUCE ||
                             kind == STRETTO_ALL_REDUCE || kind == STRETTO_SCAN ||
                             kind == STRETTO_EXCLUSIVE_SCAN;
  return detail::round_up(piece_bytes(has_one_block ? 1 : transfer_.channel->size),
                          transfer_.reduction.unit);
}

bool InPieces::step(stretto_request** request) {
  switch (phase_) {
    case beginning:
      if (begin(request)) return true;
      break;
    case asking:
      if (pairs_.to != nullptr) length_ = answers_[0];
      piece_ = answers_[1] != 0 ? cut_length() : length_;
      break;
    case moving:
      if (packs_out_) store();
      done_ += piece_;
      if (done_ >= length_) return false;
  }
  run_piece(request);
  return true;
}

}  // namespace stretto::preload
