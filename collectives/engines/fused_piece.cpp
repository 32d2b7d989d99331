#include "collectives/engines/fused_piece.hpp"

#include "collectives/devices/loader.hpp"

namespace stretto::detail {
namespace {

Slice part_of(std::size_t bytes, DeviceShare share) {
  return Pieces(bytes, round_up(divide_up(bytes, share.devices), 4 * kib))[share.index];
}

/// The part of a move that starts `range.first` bytes into it.
Move narrowed_to(Move move, Slice range) {
  if (range.count == 0) return {};
  move.from += range.first;
  move.to += range.first;
  move.bytes = range.count;
  if (move.back_to == nullptr) return move;
  move.back_from += range.first;
  move.back_to += range.first;
  return move;
}

Mover mover_for(const Collective& call, int device, Conversion if_compressed) {
  const stretto_signature& signature = call.signature;
  return Mover(device, signature.wire != signature.type ? if_compressed : Conversion::none,
               static_cast<stretto_type>(signature.wire));
}

/// How far into a caller's buffer lies what travels at this offset.
std::size_t as_it_lies(const Collective& call, std::size_t offset) {
  const stretto_signature& signature = call.signature;
  if (signature.wire == signature.type) return offset;
  return offset / type_of(signature.wire).bytes * call.element_bytes;
}

}  // namespace

char* FusedPiece::source(const ReachedBuffers& buffers, int giver, int taker) const {
  if (buffers.input == nullptr) return nullptr;
  return buffers.input + (buffers.slot_bytes != 0
                              ? blocks_.slot_given(giver, taker) * buffers.slot_bytes
                              : blocks_.given(giver, taker).first + piece_.first);
}

char* FusedPiece::target(const ReachedBuffers& buffers, int giver, int taker) const {
  if (buffers.output == nullptr) return nullptr;
  return buffers.output + (buffers.slot_bytes != 0
                               ? blocks_.slot_taken(giver, taker) * buffers.slot_bytes
                               : blocks_.taken(giver, taker).first + piece_.first);
}

void FusedPiece::fill(int device, int rank, const ReachedBuffers& relay) const {
  const Collective& call = blocks_.call();
  Mover mover = mover_for(call, device, Conversion::narrow);
  for (int taker = 0; taker < blocks_.size(); ++taker) {
    if (!call.kind().has(Kind::blocks_in) && taker != call.signature.root) continue;
    const Slice block = blocks_.given(rank, taker);
    if (bytes_in(block) == 0) continue;
    mover.add({static_cast<const char*>(call.input) + as_it_lies(call, block.first + piece_.first),
               source(relay, rank, taker), bytes_in(block)});
  }
  mover.finish();
}

void FusedPiece::drain(int device, int rank, const ReachedBuffers& relay) const {
  const Collective& call = blocks_.call();
  if (!call.has_result(rank)) return;
  Mover mover = mover_for(call, device, Conversion::widen);
  for (int giver = 0; giver < blocks_.size(); ++giver) {
    if (!call.kind().has(Kind::blocks_out) && giver != call.signature.root) continue;
    const Slice block = blocks_.taken(giver, rank);
    if (bytes_in(block) == 0) continue;
    mover.add({target(relay, giver, rank),
               static_cast<char*>(call.output) + as_it_lies(call, block.first + piece_.first),
               bytes_in(block)});
  }
  mover.finish();
}

void FusedPiece::run(int device, std::span<const ReachedBuffers> ranks, DeviceShare share) const {
  const Kind& kind = blocks_.call().kind();
  // One kernel does it all if the blocks are equally far apart in every buffer.
  const bool is_even = !kind.has(Kind::blocks_in | Kind::blocks_out) ||
                       (!kind.has(Kind::variable) && piece_.count == blocks_.longest(0));
  Mover mover(device);
  if (is_even) launch(mover, ranks, share, std::nullopt);
  for (int rank = 0; rank < blocks_.size() && !is_even; ++rank) {
    // In this order, since a result in place may replace the first block.
    if (kind.has(Kind::reduces)) launch(mover, ranks, share, rank);
    for (int other = 0; other <= rank && !kind.has(Kind::reduces); ++other)
      exchange(mover, ranks, share, rank, other);
  }
  mover.finish();
}

void FusedPiece::launch(Mover& mover, std::span<const ReachedBuffers> ranks, DeviceShare share,
                        std::optional<int> taker) const {
  const Collective& collective = blocks_.call();
  const stretto_signature& signature = collective.signature;
  const std::size_t bytes = taker ? bytes_in(blocks_.taken(0, *taker)) : piece_.count;
  const Slice part = part_of(bytes, share);
  if (part.count == 0) return;
  FusedCall call{};
  call.kind = taker ? STRETTO_REDUCE : static_cast<stretto_kind>(signature.kind);
  call.type = static_cast<stretto_type>(signature.wire);
  call.op = static_cast<stretto_op>(signature.op);
  call.ranks = blocks_.size();
  call.root = taker.value_or(signature.root);
  call.factor = collective.reduction.is_weighted() ? 1 : collective.reduction.op().builtin.factor;
  call.block_bytes = bytes;
  call.first = part.first;
  call.end = part.end();
  for (int rank = 0; rank < call.ranks; ++rank) {
    call.weights[rank] = static_cast<std::uint64_t>(ranks[rank].weight);
    call.inputs[rank] = source(ranks[rank], rank, taker.value_or(0));
    if (taker.value_or(rank) == rank) call.outputs[rank] = target(ranks[rank], 0, rank);
  }
  require_gpu().launch(mover.stream(), call);
}

void FusedPiece::exchange(Mover& mover, std::span<const ReachedBuffers> ranks, DeviceShare share,
                          int one, int other) const {
  const auto move = [&](int giver, int taker) {
    const std::size_t bytes = bytes_in(blocks_.given(giver, taker));
    if (bytes == 0) return Move{};
    return Move{source(ranks[giver], giver, taker), target(ranks[taker], giver, taker), bytes};
  };
  const auto add = [&](const Move& whole) {
    mover.add(narrowed_to(whole, part_of(whole.bytes, share)));
  };
  const Move going = move(one, other);
  const Move coming = one != other ? move(other, one) : Move{};
  // In place, one overwrites what the other reads, for as far as both go.
  const bool is_swap = going.from == coming.to || going.to == coming.from;
  const std::size_t swapped = is_swap ? std::min(going.bytes, coming.bytes) : 0;
  add({going.from, going.to, swapped, coming.from, coming.to});
  for (const Move& rest : {going, coming}) add(narrowed_to(rest, {swapped, rest.bytes - swapped}));
}

}  // namespace stretto::detail
