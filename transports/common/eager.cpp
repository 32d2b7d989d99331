#include "transports/common/eager.hpp"

#include <utility>

namespace stretto::detail {
namespace {

// A taker that has caught up takes each line from its giver just before that writes it, and both
// then pay a miss for every call. After a pause it finds several calls ready.
void let_giver_get_ahead() {
  for (int pauses = 0; pauses < 24; ++pauses) cpu_relax();
}

}  // namespace

// Pieces are about equal, so that the last is no sliver, and start on cache lines if they can.
void EagerEngine::shorten_piece(const Pattern& pattern) {
  const std::size_t share = room(pattern) / shares_given(pattern);
  const std::size_t most =
      (pattern.has_root() ? share - share % cache_line : share) / pattern.bytes(1);
  if (most == 0) return;  // it rides in the slots
  const std::size_t even = divide_up(pattern.count(), divide_up(pattern.count(), most));
  piece_.count = std::min(round_up(even, pattern.grain()), most);
}

inline std::byte* EagerEngine::locate(const Pattern& pattern, int giver, int taker) const {
  const std::size_t offset =
      pattern.is_personal() ? stride_ * (taker > giver ? taker - 1 : taker) : 0;
  if (path_ == Path::slots) return rounds_.payload(giver, round_) + offset;
  if (path_ == Path::arena) {
    // The giver says where, since after a mismatch that nobody has seen yet the accounts differ.
    const std::size_t start =
        std::min(word_at(rounds_.payload(giver, round_), 0), sizes_.arena - offset - stride_);
    return arenas_ + giver * sizes_.arena + start + offset;
  }
  // Two members trade buffers. Each then writes to lines that it has just read, and still holds.
  const std::size_t turn = exchanges_ % 2;
  const std::size_t buffer = pattern.size() == 2 ? giver ^ turn : giver + turn * pattern.size();
  return buffers_ + buffer * sizes_.exchange + offset;
}

// What a round left in the arena has been read once everyone has posted the next.
stretto_result EagerEngine::claim_arena(std::size_t bytes, stretto_report& report) {
  // Short pieces do better in a part of it, which stays in the cache and the TLB.
  const std::size_t lap =
      bytes <= sizes_.common_cell / 8 ? std::min(sizes_.short_call, sizes_.arena) : sizes_.arena;
  std::uint64_t start = arena_end_;
  if ((start & (sizes_.arena - 1)) + bytes > lap) start = round_up(start, sizes_.arena);
  // Uses that the account has forgotten are further back than any member can lag.
  std::size_t oldest = std::max(oldest_use_, use_count_ - std::min(use_count_, uses_.size()));
  std::uint64_t needed = 0;
  for (; oldest < use_count_; ++oldest) {
    const Use& use = uses_[oldest % uses_.size()];
    if (use.start + sizes_.arena >= start + bytes) break;
    needed = use.round + 1;
  }
  const stretto_result room = rounds_.make_room(report, needed);
  if (room != STRETTO_DONE) return room;
  oldest_use_ = oldest;
  uses_[use_count_++ % uses_.size()] = {rounds_.next_round(), start};
  arena_end_ = start + bytes;
  start &= sizes_.arena - 1;
  std::memcpy(rounds_.next_payload(), &start, sizeof start);
  return STRETTO_DONE;
}

// For a next call like this one. A longer write may stream past the cache.
inline void EagerEngine::prepare_next(std::size_t given_bytes) const {
  rounds_.prepare_later_slot(path_ == Path::slots ? given_bytes : 0);
  if (path_ != Path::arena || given_bytes >= long_copy_bytes) return;
  const std::byte* arena = arenas_ + rounds_.rank() * sizes_.arena;
  for (std::size_t line = 0; line < given_bytes; line += cache_line)
    prefetch_to_write(arena + ((arena_end_ + line) & (sizes_.arena - 1)));
}

inline stretto_result EagerEngine::post(const Pattern& pattern, stretto_report& report) {
  const int rank = pattern.rank();
  const std::size_t bytes = pattern.bytes(piece_.count);
  const bool is_in_slots = bytes * shares_given(pattern) <= Rounds::payload_bytes;
  path_ = is_in_slots ? Path::slots : pattern.has_root() ? Path::arena : Path::buffers;
  stride_ = path_ == Path::arena ? round_up(bytes, cache_line) : bytes;
  const stretto_result room = path_ == Path::arena
                                  ? claim_arena(stride_ * shares_given(pattern), report)
                                  : rounds_.make_room(report);
  if (room != STRETTO_DONE) return room;
  round_ = rounds_.next_round();
  if (path_ == Path::buffers) ++exchanges_;

  const auto give = [&](int taker) {
    const std::byte* from =
        offset_by(pattern.input(), pattern.input_offset(taker) + pattern.bytes(piece_.first));
    std::byte* to = locate(pattern, rank, taker);
    path_ == Path::arena ? handoff_.write(to, from, bytes) : copy_data(to, from, bytes);
  };
  const bool gives =
      bytes != 0 && pattern.gives(rank) && (!pattern.only_root_takes() || rank != pattern.root());
  if (gives && pattern.is_personal()) {
    for (int taker = pattern.next(rank); taker != rank; taker = pattern.next(taker)) give(taker);
  } else if (gives) {
    give(pattern.root());
  }
  rounds_.post(pattern.signature(), !pattern.has_root());
  if (pattern.has_root()) prepare_next(gives ? stride_ * shares_given(pattern) : 0);
  const int flow = pattern.has_root() ? 2 * pattern.root() + int{pattern.only_root_gives()} : -1;
  continues_run_ = std::exchange(flow_, flow) == flow && flow >= 0;
  has_posted_ = true;
  return STRETTO_DONE;
}

inline void EagerEngine::take(const Pattern& pattern) {
  const int rank = pattern.rank();
  const bool streaming = piece_.count != pattern.count() && pattern.outgrows_cache();
  pattern.take(piece_, sources_, streaming, [&](int giver) -> const std::byte* {
    if (giver != rank) return locate(pattern, giver, rank);
    return offset_by(pattern.input(), pattern.input_offset(rank) + pattern.bytes(piece_.first));
  });
}

stretto_result EagerEngine::advance(const Pattern& pattern, stretto_report& report) {
  if (!has_posted_) {
    if (const stretto_result room = post(pattern, report); room != STRETTO_DONE) return room;
  }
  const int rank = pattern.rank();
  if (pattern.takes(rank)) {
    if (path_ == Path::slots && pattern.size() == 2 && !pattern.has_root())
      rounds_.prefetch_payload(1 - rank, stride_);
    const stretto_result ready = pattern.only_root_gives()
                                     ? rounds_.await_one(pattern.root(), report)
                                 : pattern.only_root_takes() ? rounds_.await_each(report)
                                                             : rounds_.await_all(report);
    if (ready != STRETTO_DONE) {
      if (std::exchange(continues_run_, false)) let_giver_get_ahead();
      return ready;
    }
    if (piece_.count != 0) take(pattern);
  }
  has_posted_ = false;
  const std::size_t end = piece_.first + piece_.count;
  piece_ = {end, std::min(piece_.count, pattern.count() - end)};
  return piece_.count == 0 ? STRETTO_DONE : STRETTO_ADVANCED;
}

}  // namespace stretto::detail
