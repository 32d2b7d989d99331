#include "transports/shared/team/staged.hpp"

#include <sys/mman.h>

#include <utility>

namespace stretto::detail {
namespace {

int partner_of(const Pattern& pattern, std::size_t sum) {
  return (static_cast<int>(sum) + pattern.size() - pattern.rank()) % pattern.size();
}

}  // namespace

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
  const bool is_banded = pattern.is_personal() && !pattern.reduces() &&
                         cell_bytes_ < std::min(pattern.count(), long_cell_bytes_);
  const std::size_t room = is_pairwise_ && !is_banded ? cell_bytes_ : long_cell_bytes_;
  const std::size_t cell = (has_one_giver ? common_cell_bytes_ : room) / pattern.bytes(1);
  piece_ = {0, std::min(pattern.count(), pattern.is_sliced() ? cell * pattern.size() : cell)};
  band_ = {0, is_banded ? staging_bytes / 2 / round_up(piece_.count, widest_line) : 0};
  is_banded ? give_to_band(pattern) : give(pattern);
}

// Odd and even rounds have half of the row each.
std::byte* StagedAlgorithm::band_cell(int giver, std::size_t sum) const {
  const std::size_t stride = staging_bytes / 2 / band_.count / widest_line * widest_line;
  return rows_[giver] + (is_odd_round_ ? staging_bytes / 2 : 0) + (sum - band_.first) * stride;
}

void StagedAlgorithm::give_to_band(const Pattern& pattern) const {
  const int rank = pattern.rank();
  if (!pattern.gives(rank)) return;
  for (std::size_t sum = band_.first; sum < band_.within(pattern.size()).end(); ++sum) {
    const int taker = partner_of(pattern, sum);
    if (taker != rank)
      pattern.copy(band_cell(rank, sum), pattern.block_for(taker, piece_.first), piece_.count);
  }
}

// In place, a range that this overwrites was given to the same partner in the same round.
bool StagedAlgorithm::turn_band(const Pattern& pattern) {
  const int rank = pattern.rank();
  for (std::size_t sum = band_.first; sum < band_.within(pattern.size()).end(); ++sum) {
    const int giver = partner_of(pattern, sum);
    if (!pattern.gives(giver)) continue;
    pattern.copy(offset_by(pattern.output(), pattern.output_offset(giver) + piece_.first),
                 giver == rank ? pattern.block_for(rank, piece_.first) : band_cell(giver, sum),
                 piece_.count, is_streaming_);
  }
  is_odd_round_ = !is_odd_round_;
  band_.first = band_.end();
  if (std::cmp_greater_equal(band_.first, pattern.size())) {
    band_.first = 0;
    piece_ = Slice{piece_.end(), piece_.count}.within(pattern.count());
  }
  if (piece_.count != 0) give_to_band(pattern);
  return piece_.count != 0;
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
  if (band_.count != 0) return turn_band(pattern);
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
