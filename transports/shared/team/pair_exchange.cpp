#include "transports/shared/team/pair_exchange.hpp"

namespace stretto::detail {
namespace {

/// A slot's payload starts with the length of the member's share, and the length that it expects of
/// the other's. Data that is short enough follows them.
constexpr std::size_t data_offset = 16;

}  // namespace

void PairExchange::begin(const Pattern& pattern) {
  const int peer = 1 - pattern.rank();
  const std::size_t count = std::max(pattern.count_for(peer), pattern.count_from(peer));
  const std::size_t bytes = pattern.bytes(count);
  is_in_slots_ = bytes <= slot_payload_bytes - data_offset;
  index_ = 0;
  if (bytes <= sizes_.exchange) {
    pieces_ = {count, count};
    return;
  }
  // Pieces are about equal, so that the last is no sliver.
  const std::size_t most =
      pattern.units_in(bytes <= sizes_.short_call ? sizes_.exchange : sizes_.common_cell);
  const std::size_t even = divide_up(count, divide_up(count, most));
  pieces_ = {count, std::min(round_up(even, pattern.grain()), most)};
}

inline stretto_result PairExchange::give(const Pattern& pattern, stretto_report& report) {
  if (const stretto_result room = rounds_.make_room(report); room != STRETTO_DONE) return room;
  const int peer = 1 - pattern.rank();
  const std::uint64_t count = pattern.count_for(peer);
  Slot& slot = rounds_.next_slot();
  SharedRange target{0, slot.payload.data() + data_offset};
  if (!is_in_slots_) {
    SharedRange& traded = loan_.get().traded;
    target = loan_.provide(traded, traded_bytes);
    traded = {};
  }
  if (const Slice part = pieces_[index_].within(count); part.count != 0)
    pattern.copy(target.data, pattern.block_for(peer, part.first), part.count);
  slot.data = target.address;
  const std::array<std::uint64_t, 2> counts{count, pattern.count_from(peer)};
  std::memcpy(slot.payload.data(), counts.data(), sizeof counts);
  rounds_.post(pattern.signature(), true);
  has_given_ = true;
  return STRETTO_DONE;
}

stretto_result PairExchange::advance(const Pattern& pattern, stretto_report& report) {
  if (!has_given_) {
    if (const stretto_result given = give(pattern, report); given != STRETTO_DONE) return given;
  }
  const int peer = 1 - pattern.rank();
  if (is_in_slots_)
    Rounds::prefetch_payload(rounds_.slot(peer), data_offset + pattern.bytes(pieces_.count()));
  if (const stretto_result posts = rounds_.await_all(report); posts != STRETTO_DONE) return posts;
  const Slot& slot = rounds_.slot(peer);
  const std::uint64_t count = word_at(slot.payload.data(), 0);
  if (count != pattern.count_from(peer)) return pattern.report_count(peer, count, report);
  // The peer has another length for this member's share, and so has cut the call otherwise. It
  // reports that, and revokes the team.
  if (word_at(slot.payload.data(), 1) != pattern.count_for(peer)) return rounds_.stall_on(peer);

  const std::byte* data = slot.payload.data() + data_offset;
  if (!is_in_slots_) {
    SharedRange& traded = loan_.get().traded;
    traded = {slot.data, loan_.memory().map(slot.data, traded_bytes)};
    data = traded.data;
  }
  const bool is_last = index_ + 1 == pieces_.size();
  Slice part = pieces_[index_];
  const bool streaming = pieces_.size() > 1 && pattern.outgrows_cache();
  // This member's own block may be the longest, and the peer knows nothing of it.
  if (is_last && pattern.is_variable()) part.count = SIZE_MAX - part.first;
  pattern.take(part, sources_, streaming, [data](int /*giver*/) { return data; });
  has_given_ = false;
  ++index_;
  return is_last ? STRETTO_DONE : STRETTO_ADVANCED;
}

}  // namespace stretto::detail
