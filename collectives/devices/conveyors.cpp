#include "collectives/devices/conveyors.hpp"

#include "collectives/arithmetic/reduction.hpp"

namespace stretto::detail {
namespace {

/// Calls `visit(elements into the buffer, elements into the piece, count)` for each block's part of
/// a piece. Parts that lie end to end count as one.
template <class Visitor>
void for_each_part(const Cut& cut, std::size_t index, Visitor visit) {
  const Slice slice = cut.pieces[index];
  const std::size_t adjacent = slice.count == cut.pieces.count() ? cut.blocks : 1;
  for (std::size_t block = 0; block < cut.blocks && slice.count != 0; block += adjacent)
    visit(block * cut.pieces.count() + slice.first, block * slice.count, adjacent * slice.count);
}

}  // namespace

std::size_t Cut::piece_element_bytes() const { return wire ? type_of(*wire).bytes : element_bytes; }

void PieceReader::fetch(std::size_t index) {
  if (index >= cut_.pieces.size()) return;
  BounceBuffer& bounce = bounces_[index % 2];
  std::byte* piece = bounce.reserve(cut_.blocks * cut_.bytes(index));
  for_each_part(cut_, index, [&](std::size_t from, std::size_t to, std::size_t count) {
    bounce.start_copy(piece + to * cut_.element_bytes,
                      offset_by(buffer_, from * cut_.element_bytes), count * cut_.element_bytes);
  });
}

const void* PieceReader::open(std::size_t index) {
  if (cut_.is_in_place()) return offset_by(buffer_, cut_.pieces[index].first * cut_.element_bytes);
  const bool is_on_gpu = cut_.device != on_host;
  if (is_on_gpu ? index == 0 : !cut_.wire) fetch(index);
  if (is_on_gpu) fetch(index + 1);
  BounceBuffer& bounce = bounces_[index % 2];
  bounce.wait();
  if (!cut_.wire) return bounce.data();
  const stretto_type wire = *cut_.wire;
  std::byte* piece = narrowed_.reserve(cut_.piece_bytes(index));
  for_each_part(cut_, index, [&](std::size_t from, std::size_t to, std::size_t count) {
    const void* floats =
        is_on_gpu ? bounce.data() + to * sizeof(float) : offset_by(buffer_, from * sizeof(float));
    narrow(best_kernels(), wire, floats, piece + to * cut_.piece_element_bytes(), count);
  });
  return piece;
}

void* PieceWriter::open(std::size_t index) {
  if (cut_.is_in_place()) return offset_by(buffer_, cut_.pieces[index].first * cut_.element_bytes);
  return (cut_.wire ? narrowed_ : bounces_[index % 2]).reserve(cut_.piece_bytes(index));
}

void PieceWriter::close(std::size_t index) {
  if (cut_.is_in_place()) return;
  const bool is_on_gpu = cut_.device != on_host;
  BounceBuffer& bounce = bounces_[index % 2];
  if (cut_.wire && is_on_gpu) bounce.reserve(cut_.blocks * cut_.bytes(index));
  for_each_part(cut_, index, [&](std::size_t to, std::size_t from, std::size_t count) {
    std::byte* target = offset_by(buffer_, to * cut_.element_bytes);
    if (cut_.wire) {
      widen(best_kernels(), *cut_.wire, narrowed_.data() + from * cut_.piece_element_bytes(),
            is_on_gpu ? bounce.data() + from * sizeof(float) : target, count);
    }
    if (is_on_gpu || !cut_.wire) {
      bounce.start_copy(target, bounce.data() + from * cut_.element_bytes,
                        count * cut_.element_bytes);
    }
  });
  if (index + 1 < cut_.pieces.size()) return;
  for (BounceBuffer& one : bounces_) one.wait();
}

}  // namespace stretto::detail
