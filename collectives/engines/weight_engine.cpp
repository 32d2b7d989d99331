#include "collectives/engines/weight_engine.hpp"

#include <algorithm>

#include "support/copy.hpp"

namespace stretto::detail {

void WeightEngine::read_weight(Work& work) {
  Collective& call = work.collective;
  const void* address = address_of_weight(call.reduction.op().builtin);
  if (address == nullptr) return;
  BounceBuffer bounce(work.locations != nullptr ? work.locations->weight_device() : on_host);
  call.weight = weight_from_element(static_cast<stretto_type>(call.signature.type),
                                    bounce.read(address, call.element_bytes));
}

// Every rank knows all the counts, in reduce_scatter_v too, so all cut alike.
void WeightEngine::begin(const Work& work) {
  const Collective& call = work.collective;
  stored_ = static_cast<stretto_type>(call.signature.wire);
  accumulator_ = accumulator_of(stored_);
  blocks_.resize(call.blocks_in(size_));
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    blocks_[block] = call.input_blocks != nullptr ? call.input_blocks[block]
                                                  : stretto_block{block * call.count, call.count};
  }
  pieces_ = {std::ranges::max(blocks_, {}, &stretto_block::count).count,
             divide_up(weighed_piece_bytes / type_of(accumulator_).bytes, blocks_.size())};
  index_ = 0;
}

void WeightEngine::weigh_piece(const Work& work) {
  const Collective& call = work.collective;
  const std::size_t product_bytes = type_of(accumulator_).bytes;
  std::byte* products = products_.reserve(blocks_.size() * pieces_[index_].count * product_bytes);
  BounceBuffer bounce(work.devices.input);
  piece_blocks_.clear();
  std::size_t end = 0;
  for (const stretto_block& block : blocks_) {
    const auto [first, count] = pieces_[index_].within(block.count);
    piece_blocks_.push_back({count != 0 ? end : 0, count});
    if (count == 0) continue;
    const void* operand = offset_by(call.input, (block.offset + first) * call.element_bytes);
    weigh(stored_, call.weight, bounce.read(operand, count * call.element_bytes),
          products + end * product_bytes, count);
    end += count;
  }
}

void WeightEngine::open_piece(const Work& work) {
  const Collective& call = work.collective;
  const auto [first, count] = pieces_[index_].within(call.count);
  Collective piece({.kind = call.signature.kind,
                    .type = static_cast<std::uint8_t>(accumulator_),
                    .element_bytes = type_of(accumulator_).bytes,
                    .op = {sum}},
                   count, size_);
  piece.signature = call.signature;
  piece.algorithm = call.algorithm;
  piece.input = products_.data();
  if (call.input_blocks != nullptr) piece.input_blocks = piece_blocks_.data();
  if (call.output != nullptr) {
    piece.output = sums_in_place(work) && count != 0
                       ? offset_by(call.output, first * call.element_bytes)
                       : sums_.reserve(count * piece.element_bytes);
  }
  part_.begin(planner_, {.collective = piece, .is_piece = true, .skips_team = work.skips_team});
}

void WeightEngine::close_piece(const Work& work) {
  const Collective& call = work.collective;
  const Slice slice = pieces_[index_].within(call.count);
  if (sums_in_place(work) || !call.has_result(rank_) || slice.count == 0) return;
  const std::size_t bytes = slice.count * call.element_bytes;
  BounceBuffer(work.devices.output)
      .write(offset_by(call.output, slice.first * call.element_bytes), bytes, [&](void* result) {
        stored_ == accumulator_
            ? copy_bytes(result, sums_.data(), bytes)
            : narrow(best_kernels(), stored_, sums_.data(), result, slice.count);
      });
}

stretto_result WeightEngine::advance(Work& work) {
  if (blocks_.empty()) begin(work);
  if (!part_.is_running()) {
    weigh_piece(work);
    open_piece(work);
  }
  if (const stretto_result result = part_.advance(work); result != STRETTO_DONE) return result;
  close_piece(work);
  if (++index_ < pieces_.size()) return STRETTO_ADVANCED;
  work.algorithm = part_.work().algorithm;
  cancel();
  return STRETTO_DONE;
}

void WeightEngine::cancel() {
  blocks_.clear();
  products_ = BounceBuffer();
  sums_ = BounceBuffer();
}

}  // namespace stretto::detail
