#include "transports/shared/team/eager_ring.hpp"

namespace stretto::detail {
namespace {

/// A taker's count once it needs no more of a call.
constexpr std::uint64_t all_pieces = UINT32_MAX;

/// Short shares are packed, yet aligned for any type. Longer ones start on cache lines.
std::size_t padded(std::size_t bytes) {
  return bytes < 4 * cache_line ? round_up(bytes, 16) : round_up(bytes, cache_line);
}

[[noreturn]] void refuse_piece() { raise(ErrorCode::system, "a peer posted a damaged piece"); }

}  // namespace

// Short pieces let the taker's copy overlap the giver's. With many shares they grow instead, up to
// a quarter of the arena, since each costs a look at every seat.
std::size_t EagerRing::piece_units(const Pattern& pattern) const {
  const std::size_t usual = sizes_.common_cell / 4;
  const auto shares = static_cast<std::size_t>(pattern.shares());
  constexpr std::size_t most = arena_bytes / 4;
  return pattern.units_in(usual * shares <= most ? usual : most / shares);
}

inline std::size_t EagerRing::room_for(const Pattern& pattern, std::size_t count) const {
  return padded(pattern.bytes(std::min(count, piece_units_)));
}

void EagerRing::begin(const Pattern& pattern) {
  ++calls_;
  given_ = taken_ = stride_ = 0;
  piece_units_ = piece_units(pattern);
  std::size_t longest = 0;
  if (pattern.has_takers()) {
    if (pattern.is_variable()) stride_ = padded(pattern.shares() * sizeof(ShareEntry));
    for (int share = 0; share < pattern.shares(); ++share) {
      const std::size_t count = pattern.count_for(pattern.taker_of(share));
      longest = std::max(longest, count);
      stride_ += room_for(pattern, count);
    }
  }
  pieces_to_give_ = Pieces(longest, piece_units_).size();
  if (stride_ > slot_payload_bytes) stride_ = round_up(stride_, cache_line);
  // Short calls do better in a part of the arena, which stays in the cache and the TLB.
  lap_ =
      pieces_to_give_ == 1 && stride_ <= sizes_.common_cell / 8 ? sizes_.short_call : arena_bytes;

  pieces_to_take_ = 0;
  if (!pattern.takes(pattern.rank())) return;
  longest = pattern.count_from(0);
  for (int giver = 1; pattern.is_variable() && pattern.collects() && giver < pattern.size();
       ++giver)
    longest = std::max(longest, pattern.count_from(giver));
  pieces_to_take_ = Pieces(longest, piece_units_).size();
}

stretto_result EagerRing::await_takers(const Arena::Piece& piece, stretto_report& report) {
  if (piece.round < rounds_.verified()) return STRETTO_DONE;
  // Waiting for half of the backlog lets the takers work undisturbed.
  if (piece.round + 1 < rounds_.posted())
    return rounds_.catch_up((piece.round + rounds_.posted() + 1) / 2, report);
  const bool is_for_all = piece.taker == Arena::everyone;
  std::atomic<std::uint32_t>& waits = rounds_.seat(rounds_.rank()).waits_for_takers;
  for (int member = is_for_all ? 0 : piece.taker;
       member < (is_for_all ? rounds_.size() : piece.taker + 1); ++member) {
    if (member == rounds_.rank() ||
        has_reached(rounds_.seat(member).taken.load(std::memory_order_acquire), piece.mark)) {
      continue;
    }
    waits.store(1, std::memory_order_relaxed);
    // A member that is in another call would never take it.
    if (rounds_.catch_up(rounds_.posted(), report) == STRETTO_DIFFERS) return STRETTO_DIFFERS;
    return rounds_.stall_on(member);
  }
  waits.store(0, std::memory_order_relaxed);
  return STRETTO_DONE;
}

stretto_result EagerRing::claim(Arena& arena, int taker, stretto_report& report) {
  std::uint64_t start = arena.end;
  if (start % arena_bytes + stride_ > lap_) start = round_up(start, arena_bytes);
  for (; !arena.is_empty(); ++arena.oldest) {
    const Arena::Piece& oldest = arena.piece(arena.oldest);
    if (oldest.start + arena_bytes >= start + stride_ &&
        arena.newest - arena.oldest < arena.pieces.size()) {
      break;
    }
    if (const stretto_result gone = await_takers(oldest, report); gone != STRETTO_DONE) return gone;
  }
  const std::uint64_t round = rounds_.posted() + (given_ == 0 ? 1 : 0);
  arena.piece(arena.newest++) = {start, round, ring_mark(calls_, given_ + 1), taker};
  arena.end = start + stride_;
  return STRETTO_DONE;
}

inline void EagerRing::fill(const Pattern& pattern, std::byte* piece, AdaptiveCopy* writer) const {
  const int shares = pattern.shares();
  std::size_t offset = pattern.is_variable() ? padded(shares * sizeof(ShareEntry)) : 0;
  for (int share = 0; share < shares; ++share) {
    const int taker = pattern.taker_of(share);
    const ShareEntry entry{pattern.count_for(taker), offset};
    if (pattern.is_variable()) std::memcpy(piece + share * sizeof entry, &entry, sizeof entry);
    const Slice part = Pieces(entry.count, piece_units_)[given_];
    offset += room_for(pattern, entry.count);
    if (part.count == 0) continue;
    const std::byte* from = pattern.block_for(taker, part.first);
    if (writer == nullptr || pattern.is_out_of_reach()) {
      pattern.copy(piece + entry.offset, from, part.count);
    } else {
      writer->write(piece + entry.offset, from, pattern.bytes(part.count));
    }
  }
}

stretto_result EagerRing::give(const Pattern& pattern, stretto_report& report) {
  Seat& seat = rounds_.seat(pattern.rank());
  Slot& slot = rounds_.next_slot();
  if (given_ == 0) {
    if (const stretto_result room = rounds_.make_room(report); room != STRETTO_DONE) return room;
  }
  if (stride_ <= slot_payload_bytes && pieces_to_give_ == 1) {
    slot.data = 0;
    if (stride_ != 0) fill(pattern, slot.payload.data(), nullptr);
  } else {
    Arena& arena = loan_.get().arena;
    const SharedRange& range = loan_.provide(arena.range, arena_bytes);
    const int taker = pattern.only_root_takes() ? pattern.root() : Arena::everyone;
    if (const stretto_result room = claim(arena, taker, report); room != STRETTO_DONE) return room;
    const std::size_t start = (arena.end - stride_) % arena_bytes;
    fill(pattern, range.data + start, &arena.writer);
    if (given_ == 0) {
      const Track track{static_cast<std::uint32_t>(start), static_cast<std::uint32_t>(stride_),
                        static_cast<std::uint32_t>(lap_)};
      slot.data = range.address;
      std::memcpy(slot.payload.data(), &track, sizeof track);
    }
    // For a next call like this one. A longer write may stream past the cache.
    if (pattern.is_one_way() && stride_ <= long_copy_bytes && start + 2 * stride_ <= lap_)
      prefetch_to_write(range.data + start + stride_, stride_);
  }
  ++given_;
  if (pieces_to_give_ > 1) seat.given.store(ring_mark(calls_, given_), std::memory_order_release);
  if (given_ > 1) {
    rounds_.wake_everyone();
    return STRETTO_DONE;
  }
  if (pieces_to_take_ == 0)
    seat.taken.store(ring_mark(calls_, all_pieces), std::memory_order_release);
  rounds_.post(pattern.signature(), !pattern.is_one_way());
  if (pattern.is_one_way()) rounds_.prepare_later_slot(stride_ <= slot_payload_bytes ? stride_ : 0);
  return STRETTO_DONE;
}

inline std::span<const std::byte> EagerRing::piece_of(int giver) const {
  const Slot& slot = rounds_.slot(giver);
  if (slot.data == 0) return slot.payload;
  Track track{};
  std::memcpy(&track, slot.payload.data(), sizeof track);
  if (track.lap > arena_bytes || track.stride == 0 || track.stride > track.lap ||
      track.start > track.lap - track.stride) {
    refuse_piece();
  }
  std::size_t start = track.start + taken_ * track.stride;
  if (start + track.stride > track.lap) {
    const std::size_t on_first_lap = (track.lap - track.start) / track.stride;
    start = (taken_ - on_first_lap) % (track.lap / track.stride) * track.stride;
  }
  return {loan_.memory().map(slot.data, arena_bytes) + start, track.stride};
}

inline EagerRing::ShareEntry EagerRing::entry_in(std::span<const std::byte> piece,
                                                 const Pattern& pattern, int giver) const {
  const auto share = static_cast<std::size_t>(pattern.share_for(giver, pattern.rank()));
  ShareEntry entry{pattern.count(), share * room_for(pattern, pattern.count())};
  if (!pattern.is_variable()) return entry;
  if ((share + 1) * sizeof entry > piece.size()) refuse_piece();
  std::memcpy(&entry, &piece[share * sizeof entry], sizeof entry);
  return entry;
}

stretto_result EagerRing::take(const Pattern& pattern, stretto_report& report) {
  if (taken_ == 0) {
    const stretto_result posts = await_posts(rounds_, pattern, report);
    if (posts != STRETTO_DONE) return posts;
  }
  const Slice part{taken_ * piece_units_, piece_units_};
  const Members givers = pattern.givers();
  for (int giver = givers.first; giver < givers.end; ++giver) {
    const std::size_t count = pattern.count_from(giver);
    if (giver == pattern.rank() || (taken_ != 0 && part.first >= count)) continue;
    if (taken_ != 0 && !has_reached(rounds_.seat(giver).given.load(std::memory_order_acquire),
                                    ring_mark(calls_, taken_ + 1))) {
      return rounds_.stall_on(giver);
    }
    const std::span piece = piece_of(giver);
    const ShareEntry entry = entry_in(piece, pattern, giver);
    if (entry.count != count) return pattern.report_count(giver, entry.count, report);
    if (entry.offset > piece.size() ||
        pattern.bytes(part.within(count).count) > piece.size() - entry.offset) {
      refuse_piece();
    }
    sources_[giver] = piece.data() + entry.offset;
  }
  pattern.take(pattern.is_variable() ? part : part.within(pattern.count()), sources_,
               pieces_to_take_ > 1 && pattern.outgrows_cache(),
               [&](int giver) { return static_cast<const std::byte*>(sources_[giver]); });
  ++taken_;
  rounds_.seat(pattern.rank())
      .taken.store(ring_mark(calls_, taken_ == pieces_to_take_ ? all_pieces : taken_),
                   std::memory_order_release);
  rounds_.wake_givers();
  return STRETTO_DONE;
}

stretto_result EagerRing::advance(const Pattern& pattern, stretto_report& report) {
  stretto_result outcome = STRETTO_STALLED;
  const auto note = [&](stretto_result step) {
    if (step != STRETTO_STALLED) outcome = step == STRETTO_DONE ? STRETTO_ADVANCED : step;
    return step == STRETTO_DONE || step == STRETTO_STALLED;
  };
  // In an exchange a member stays near its takers, so that its own input is still in the cache.
  const bool is_far_ahead =
      taken_ < pieces_to_take_ && given_ > taken_ + 1 && !pattern.is_one_way();
  if (given_ < pieces_to_give_ && !is_far_ahead && !note(give(pattern, report))) return outcome;
  // In place, a range must have been given before a result overwrites it.
  const bool may_take = taken_ < given_ || given_ == pieces_to_give_;
  if (taken_ < pieces_to_take_ && may_take && !note(take(pattern, report))) return outcome;
  return given_ == pieces_to_give_ && taken_ == pieces_to_take_ ? STRETTO_DONE : outcome;
}

}  // namespace stretto::detail
