#include "transports/cclo/offload.hpp"

#include <algorithm>

#include "support/bytes.hpp"

namespace stretto::detail::fpga {

RoundMemory::RoundMemory(const Engine& engine)
    : half_bytes(2UL * most_ranks * engine.piece_bytes()),
      memory(engine.device().allocate(2 * half_bytes, Device::Use::data)) {}

Offload::Offload(const Engine& engine, const RoundMemory& round_memory, const OffloadRule& rule,
                 const stretto_collective& collective, const CardOperands& operands, int rank,
                 int ranks)
    : engine_(engine),
      round_memory_(*round_memory.memory),
      rule_(rule),
      root_(std::max(collective.signature.root, 0)),
      is_on_gpu_(operands.is_on_gpu),
      input_{static_cast<std::byte*>(const_cast<void*>(collective.input)), operands.input},
      output_{static_cast<std::byte*>(collective.output), operands.output, 1,
              round_memory.half_bytes},
      block_bytes_(collective.count * collective.element_bytes),
      granule_bytes_(cclo::word_bytes * (rule.arithmetic == Arithmetic::narrowed_f32 ? 2 : 1)),
      piece_bytes_(engine.piece_bytes()) {
  const Opcode opcode = rule.opcode;
  if (opcode == Opcode::scatter || opcode == Opcode::reduce_scatter) input_.blocks = ranks;
  if (opcode == Opcode::gather || opcode == Opcode::all_gather) output_.blocks = ranks;
  if (opcode == Opcode::bcast) (rank == root_ ? output_ : input_).host = nullptr;
  if (opcode == Opcode::all_reduce) {
    granule_bytes_ *= ranks;
    // The engine can do the splitting, if its own pieces come out as whole words.
    if (piece_bytes_ % granule_bytes_ == 0) piece_bytes_ = round_memory.half_bytes;
    piece_bytes_ = std::max(piece_bytes_ / granule_bytes_, std::size_t{1}) * granule_bytes_;
  }
  pieces_ = round_memory.half_bytes / (piece_bytes_ * std::max(input_.blocks, output_.blocks));
  // A ring keeps its ranks in step. With a root, nothing but the round does.
  if (opcode <= Opcode::reduce) {
    const std::size_t messages_a_piece = opcode == Opcode::gather ? ranks - 1 : 1;
    pieces_ = std::min(pieces_, engine.pieces_ahead() / messages_a_piece);
  }
}

bool Offload::suits_engine(bool any_order) const {
  if (is_on_gpu_) return false;
  if (!rule_.is_floating() || input_.host == nullptr) return true;
  if (input_.card) return rule_.suits_unseen_values(any_order);
  return are_plain(rule_, input_.host, input_.blocks * block_bytes_);
}

template <class Visit>
void Offload::for_each_piece(Visit visit) const {
  for (std::size_t index = 0, offset = done_; index < pieces_ && offset < block_bytes_;
       ++index, offset += piece_bytes_) {
    const std::size_t bytes = std::min(piece_bytes_, block_bytes_ - offset);
    visit(Piece{index, offset, bytes, round_up(bytes, granule_bytes_)});
  }
}

template <class Visit>
void Offload::for_each_copied(const Side& side, const Piece& piece, Visit visit) const {
  if (side.host == nullptr || is_used_in_place(side, piece)) return;
  for (std::size_t block = 0; block < side.blocks; ++block) {
    visit(block * block_bytes_ + piece.offset, slot_of(side, piece) + block * piece.padded_bytes);
  }
}

bool Offload::is_used_in_place(const Side& side, const Piece& piece) const {
  return side.card && !is_letting_go_ && piece.bytes == piece.padded_bytes &&
         (side.blocks == 1 || piece.bytes == block_bytes_);
}

std::size_t Offload::slot_of(const Side& side, const Piece& piece) const {
  return side.first_slot + piece.index * side.blocks * piece_bytes_;
}

std::uint64_t Offload::address_of(const Side& side, const Piece& piece) const {
  if (side.host == nullptr) return 0;
  return is_used_in_place(side, piece) ? side.card.address() + piece.offset
                                       : round_memory_.address() + slot_of(side, piece);
}

void Offload::load(std::vector<EngineCall>& calls) const {
  for_each_piece([&](const Piece& piece) {
    for_each_copied(input_, piece, [&](std::size_t offset, std::size_t slot) {
      if (input_.card && is_letting_go_) {  // through its copy on the host
        input_.card.memory->read(input_.card.offset + offset, input_.host + offset, piece.bytes);
      }
      if (!input_.card || is_letting_go_)
        return round_memory_.write(slot, input_.host + offset, piece.bytes);
      calls.push_back(engine_.copy_call(input_.card.address() + offset,
                                        round_memory_.address() + slot, piece.bytes));
    });
    EngineCall& call = calls.emplace_back(rule_.make_call(engine_));
    call.count = piece.padded_bytes / rule_.element_bytes;
    call.peer = root_;
    call.a = address_of(input_, piece);
    call.c = address_of(output_, piece);
    if (call.opcode == Opcode::bcast && input_.host == nullptr) call.a = std::exchange(call.c, 0);
    for_each_copied(output_, piece, [&](std::size_t offset, std::size_t slot) {
      if (!output_.card) return;
      calls.push_back(engine_.copy_call(round_memory_.address() + slot,
                                        output_.card.address() + offset, piece.bytes));
    });
  });
}

bool Offload::unload() {
  for_each_piece([&](const Piece& piece) {
    for_each_copied(output_, piece, [&](std::size_t offset, std::size_t slot) {
      if (!output_.card) round_memory_.read(slot, output_.host + offset, piece.bytes);
    });
  });
  done_ += pieces_ * piece_bytes_;
  return done_ < block_bytes_;
}

}  // namespace stretto::detail::fpga
