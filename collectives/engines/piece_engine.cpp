#include "collectives/engines/piece_engine.hpp"

#include <algorithm>

namespace stretto::detail {
namespace {

// Four bounce buffers of this size stay in the last-level cache, and a copy's set-up is small
// beside its length.
constexpr std::size_t usual_piece_bytes = 2 * mib;
constexpr std::size_t shortest_copy_bytes = 32 * kib;

/// The same call on elements of the wire type.
void narrow_type(Collective& call, int size) {
  const std::uint8_t wire = call.signature.wire;
  call.element_bytes = type_of(wire).bytes;
  call.reduction = Reduction(best_kernels(),
                             {.kind = call.signature.kind,
                              .type = wire,
                              .element_bytes = type_of(wire).bytes,
                              .op = call.reduction.op()},
                             size);
  call.partial_bytes = call.reduction.partial_bytes();
}

}  // namespace

stretto_result PieceEngine::ask(const Work& work) {
  if (!part_.is_running()) {
    answers_.assign(size_, static_cast<std::byte>(work.devices.any()));
    part_.begin(planner_,
                {.collective = question_before(work.collective, answers_.data(), 1, rank_, size_),
                 .is_piece = true,
                 .skips_team = work.skips_team});
  }
  const stretto_result result = part_.advance(work);
  const bool is_none = result == STRETTO_DONE && std::ranges::count(answers_, std::byte{1}) == 0;
  return is_none ? STRETTO_DECLINED : result;
}

Pieces PieceEngine::pieces_of(const Work& work) const {
  const Collective& call = work.collective;
  const std::size_t blocks = std::max(call.blocks_in(size_), call.blocks_out(size_));
  if (work.is_compressed) {
    return {call.count,
            divide_up(compressed_piece_bytes / type_of(call.signature.wire).bytes, blocks)};
  }
  if (!is_long(call, size_)) return {call.count, call.count};
  return {call.count,
          std::max(usual_piece_bytes / blocks, shortest_copy_bytes) / call.element_bytes};
}

void PieceEngine::begin(const Work& work) {
  const Collective& call = work.collective;
  pieces_ = pieces_of(work);
  index_ = 0;
  Cut cut{pieces_, call.element_bytes};
  if (work.is_compressed) cut.wire = static_cast<stretto_type>(call.signature.wire);
  const bool has_result = call.has_result(rank_);
  if (call.input != nullptr && !(call.kind().has(Kind::one_buffer) && has_result)) {
    cut.blocks = call.blocks_in(size_);
    cut.device = work.devices.input;
    reader_.emplace(call.input, cut);
  }
  if (call.output != nullptr && !(call.kind().has(Kind::one_buffer) && !has_result)) {
    cut.blocks = call.blocks_out(size_);
    cut.device = work.devices.output;
    writer_.emplace(call.output, cut);
  }
  is_cutting_ = true;
}

void PieceEngine::open_piece(const Work& work) {
  // A card that declines a compressed call may still take its pieces.
  Work piece{.collective = work.collective,
             .is_piece = true,
             .skips_team = work.skips_team && !work.is_compressed};
  Collective& call = piece.collective;
  if (work.is_compressed) narrow_type(call, size_);
  call.count = pieces_[index_].count;
  call.input = reader_ ? reader_->open(index_) : nullptr;
  call.output = writer_ ? writer_->open(index_) : nullptr;
  if (call.kind().has(Kind::one_buffer)) {
    // The root's is only read.
    call.input = call.output = writer_ ? call.output : const_cast<void*>(call.input);
  }
  part_.begin(planner_, piece);
}

stretto_result PieceEngine::advance(Work& work) {
  if (!is_cutting_) {
    if (!work.is_compressed && is_long(work.collective, size_)) {
      if (const stretto_result asked = ask(work); asked != STRETTO_DONE) return asked;
    }
    begin(work);
  }
  if (!part_.is_running()) open_piece(work);
  if (const stretto_result result = part_.advance(work); result != STRETTO_DONE) return result;
  if (writer_ && work.collective.has_result(rank_)) writer_->close(index_);
  if (++index_ < pieces_.size()) return STRETTO_ADVANCED;
  work.algorithm = part_.work().algorithm;
  cancel();
  return STRETTO_DONE;
}

void PieceEngine::cancel() {
  reader_.reset();
  writer_.reset();
  is_cutting_ = false;
}

}  // namespace stretto::detail
