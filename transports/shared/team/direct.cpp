#include "transports/shared/team/direct.hpp"

namespace stretto::detail {

void DirectAlgorithm::begin(const Pattern& pattern) {
  remaining_ = {0, pattern.count()};
  if (pattern.is_sliced()) {
    remaining_ = pattern.slice_of(remaining_, pattern.rank());
  } else if (!pattern.takes(pattern.rank())) {
    remaining_.count = 0;
  }
}

bool DirectAlgorithm::work(const Pattern& pattern) {
  if (remaining_.count == 0) return false;
  const int rank = pattern.rank();
  const Slice piece{remaining_.first,
                    std::min(remaining_.count, pattern.units_in(direct_piece_bytes))};
  const std::size_t offset = pattern.bytes(piece.first);
  const bool streaming = pattern.outgrows_cache();
  if (pattern.is_sliced()) {
    std::size_t takers = 0;
    for (int step = 0, member = rank; step < pattern.size();
         ++step, member = pattern.next(member)) {
      sources_[member] = inputs_[member] + offset;
      if (pattern.takes(member)) targets_[takers++] = outputs_[member] + offset;
    }
    // In place, the lines to write have just been read, and streaming would only evict them.
    const bool is_in_place = pattern.input() == pattern.output();
    pattern.reduce(sources_, {targets_.data(), takers}, piece.count,
                   streaming && !is_in_place ? takers : 0);
  } else {
    pattern.take(piece, sources_, streaming,
                 [&](int giver) { return inputs_[giver] + pattern.input_offset(rank) + offset; });
  }
  remaining_ = {piece.end(), remaining_.count - piece.count};
  return remaining_.count != 0;
}

}  // namespace stretto::detail
