#include "transports/shared/team/staged.hpp"

#include <sys/mman.h>

#include <utility>

namespace stretto::detail {

std::byte* StagedAlgorithm::cell(int giver, int taker) const {
  if (!is_pairwise_) return rows_[giver] + (is_odd_round_ ? common_cell_bytes_ : 0);
  if (is_odd_round_) std::swap(giver, taker);
  return rows_[giver] + static_cast<std::size_t>(taker) * cell_bytes_;
}

void StagedAlgorithm::set_row(int member, std::byte* row, int rank) {
  if (std::exchange(rows_[member], row) == row || cell_bytes_ == common_cell_bytes_) return;
  // A first read would map the 64 KiB around a cell too, and so make each of many ranks map most
  // of all rows. A write maps only what it needs. Failing changes nothing else.
  const std::size_t page = page_bytes();
  for (const std::size_t cell : {rank * cell_bytes_, std::size_t{0}, common_cell_bytes_}) {
    madvise(row + cell / page * page, cell % page + cell_bytes_, MADV_POPULATE_WRITE);
  }
}

void StagedAlgorithm::begin(const Pattern& pattern, std::byte* row) {
  rows_[pattern.rank()] = row;
  is_odd_round_ = false;
  is_pairwise_ = pattern.is_personal() || pattern.is_sliced() || pattern.size() == 2;
  is_streaming_ =
      pattern.outgrows_cache() && !(pattern.is_sliced() && pattern.input() == pattern.output());
  const bool has_one_giver = !is_pairwise_ && pattern.only_root_gives();
  const std::size_t cell = (has_one_giver ? common_cell_bytes_ : cell_bytes_) / pattern.bytes(1);
  piece_ = {0, std::min(pattern.count(), pattern.is_sliced() ? cell * pattern.size() : cell)};
  give(pattern);
}

void StagedAlgorithm::give(const Pattern& pattern) const {
  const int rank = pattern.rank();
  if (!pattern.gives(rank)) return;
  for (int taker = pattern.next(rank); taker != rank; taker = pattern.next(taker)) {
    if (!pattern.is_sliced() && !pattern.takes(taker)) continue;
    const Slice part = pattern.is_sliced() ? pattern.slice_of(piece_, taker) : piece_;
    pattern.copy(cell(rank, taker), pattern.block_for(taker, part.first), part.count);
    if (!is_pairwise_) break;
  }
}

void StagedAlgorithm::reduce_slice(const Pattern& pattern) {
  const int rank = pattern.rank();
  const Slice slice = pattern.slice_of(piece_, rank);
  const std::size_t offset = pattern.bytes(slice.first);
  std::size_t takers = 0;
  sources_[rank] = offset_by(pattern.input(), offset);
  if (pattern.takes(rank)) targets_[takers++] = offset_by(pattern.output(), offset);
  const std::size_t streaming = is_streaming_ ? takers : 0;
  for (int giver = pattern.next(rank); giver != rank; giver = pattern.next(giver)) {
    sources_[giver] = cell(giver, rank);
    if (pattern.takes(giver)) targets_[takers++] = cell(giver, rank);
  }
  pattern.reduce(sources_, {targets_.data(), takers}, slice.count, streaming);
}

// Each cell of this member's row gives up a result and takes its slice of the next piece.
void StagedAlgorithm::relay_slices(const Pattern& pattern, Slice next) const {
  const int rank = pattern.rank();
  for (int member = pattern.next(rank); member != rank; member = pattern.next(member)) {
    const Slice result = pattern.slice_of(piece_, member);
    const Slice operand = pattern.slice_of(next, member);
    const std::byte* from = offset_by(pattern.input(), pattern.bytes(operand.first));
    if (pattern.takes(rank)) {
      std::byte* to = offset_by(pattern.output(), pattern.bytes(result.first));
      if (result.count == operand.count) {
        relay(to, cell(member, rank), from, pattern.bytes(result.count), is_streaming_);
        continue;
      }
      pattern.copy(to, cell(member, rank), result.count, is_streaming_);
    }
    pattern.copy(cell(member, rank), from, operand.count);
  }
}

bool StagedAlgorithm::turn(const Pattern& pattern) {
  const int rank = pattern.rank();
  if (pattern.is_sliced() && !is_odd_round_) {
    reduce_slice(pattern);
    is_odd_round_ = true;
    return true;
  }
  const Slice next = Slice{piece_.end(), piece_.count}.within(pattern.count());
  if (pattern.is_sliced()) {
    relay_slices(pattern, next);
  } else if (pattern.takes(rank)) {
    pattern.take(piece_, sources_, is_streaming_, [&](int giver) { return cell(giver, rank); });
  }
  is_odd_round_ = !is_odd_round_;
  piece_ = next;
  if (next.count != 0 && !pattern.is_sliced()) give(pattern);
  return next.count != 0;
}

}  // namespace stretto::detail
