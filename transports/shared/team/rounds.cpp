#include "transports/shared/team/rounds.hpp"

#include <bit>
#include <cstring>
#include <thread>
#include <utility>

namespace stretto::detail {

Rounds::~Rounds() {
  own_.rounds_posted.store(posted_, std::memory_order_relaxed);
  own_.has_closed.store(1, std::memory_order_release);
}

stretto_result Rounds::examine(int member, std::uint64_t round, std::uint64_t flag,
                               stretto_report& report) {
  const int order = compare_rounds(flag, round);
  if (order < 0) {
    awaited_ = {round, member, member + 1};
    return stall();
  }
  // It has gone round the ring since, so it has also posted this member's last round.
  if (order > 0 && round < posted_) return check(member, posted_, report);
  if (!find_difference(member, report))
    report = {nullptr, member, logged(rank_, round), logged(member, round)};
  return STRETTO_DIFFERS;
}

stretto_result Rounds::catch_up(std::uint64_t round, stretto_report& report) {
  for (int member = 0; member < size_; ++member) {
    const stretto_result result = member == rank_ ? STRETTO_DONE : check(member, round, report);
    if (result == STRETTO_DONE) continue;
    awaited_ = {round, 0, size_};
    return result;
  }
  verified_ = std::max(verified_, round);
  return STRETTO_DONE;
}

stretto_result Rounds::await(int first, int end, stretto_report& report) {
  for (int member = std::max(first, next_member_); member < end; ++member) {
    const stretto_result result = member == rank_ ? STRETTO_DONE : check(member, posted_, report);
    if (result == STRETTO_DONE) continue;
    next_member_ = member;
    awaited_ = {posted_, first, end};
    return result;
  }
  next_member_ = 0;
  if (end - first == size_) verified_ = posted_;
  return STRETTO_DONE;
}

// In a run of calls from one giver, a taker that has caught up takes each line just before the
// giver writes it, and both then pay a miss for every call. After a pause it finds several ready.
stretto_result Rounds::fall_behind(int giver, stretto_result result) {
  const Run run = std::exchange(run_, {});
  if (run.round + 1 == posted_ && run.giver == giver) {
    for (int pauses = 0; pauses < 24; ++pauses) cpu_relax();
  }
  return result;
}

// For each member to look at every other would take a number of lines quadratic in the members. So
// in a large team the first to have looked tells the rest.
stretto_result Rounds::wait_for_room(stretto_report& report) {
  if (!has_tree()) return catch_up(posted_ - lag / 2, report);
  verified_ = std::max(verified_, header_.verified.load(std::memory_order_acquire));
  if (posted_ < verified_ + lag) return STRETTO_DONE;
  const stretto_result result = catch_up(posted_ - lag / 2, report);
  if (result == STRETTO_DONE) header_.verified.store(verified_, std::memory_order_release);
  return result;
}

stretto_result Rounds::await_tree(stretto_report& report) {
  const auto nothing = [] {};
  return passed_down_ == posted_ ? STRETTO_DONE : await_tree(report, nothing, nothing);
}

stretto_result Rounds::await_children(stretto_report& report) {
  for (const int child : children_) __builtin_prefetch(&branch(child).up);
  for (const int child : children_) {
    const stretto_result result = await_bulletin(child, branch(child).up, own_flag(), report);
    if (result != STRETTO_DONE) return result;
  }
  if (passed_down_ == passed_up_ || parent_ == rank_) return STRETTO_DONE;
  // The last bulletin only went up. The parent has read it once it has passed up its own.
  return await_bulletin(parent_, branch(parent_).up, flag_passed_up_, report);
}

stretto_result Rounds::await_bulletin(int member, const Bulletin& bulletin, std::uint64_t expected,
                                      stretto_report& report) {
  const std::uint64_t flag = bulletin.flag.load(std::memory_order_acquire);
  if (flag == expected) return STRETTO_DONE;
  // A member that is in another call may never show one. Its slot tells, but costs another line.
  constexpr unsigned polls_between_slots = 2 * slots_per_seat;
  if ((++polls_ % polls_between_slots == 0 || compare_rounds(flag, expected) == 0) &&
      check(member, posted_, report) == STRETTO_DIFFERS) {
    return STRETTO_DIFFERS;
  }
  awaited_ = {posted_, 0, size_, member};
  return stall();
}

void Rounds::pass_up() {
  passed_up_ = posted_;
  flag_passed_up_ = own_flag();
  polls_ = 0;
  branch(rank_).up.flag.store(flag_passed_up_, std::memory_order_release);
  if (parent_ != rank_) wake(parent_);
}

void Rounds::wake_after_way_up(int taker) const {
  for (const int child : children_) wake(child);
  if (rank_ == root_ && taker != rank_) wake(taker);
}

void Rounds::pass_down() {
  passed_down_ = verified_ = posted_;
  polls_ = 0;
  if (children_.empty()) return;
  branch(rank_).down.flag.store(own_flag(), std::memory_order_release);
  for (const int child : children_) wake(child);
}

// When all wait for all, only the last to post wakes the sleepers, or the tree does. But members
// that show a note are waiting for any post without one, so those are woken at once.
void Rounds::wake_after_post(bool all_wait) const {
  const auto shows_note = [&](int member) { return seat(member).note.round.load() == posted_; };
  if (all_wait && has_tree()) {
    // Only the parent's note is looked at. Others find out when their nap ends.
    if (!shows_note(parent_)) return;
  } else if (all_wait) {
    // A full barrier, so that of two who post last together at least one sees the other.
    slot(rank_, posted_).flag.fetch_add(0);
    for (int member = 0; member < size_; ++member) {
      if (!has_posted(member, posted_) && !shows_note(member)) return wake_givers();
    }
  }
  for (const int index : indices_) control_.ring(index);
}

void Rounds::wake_givers() const {
  if (!control_.has_sleepers()) return;
  for (int member = 0; member < size_; ++member) {
    if (seat(member).waits_for_takers.load(std::memory_order_relaxed) != 0)
      control_.ring(indices_[member]);
  }
}

void Rounds::show_note(const stretto_signature& signature, const void* note, std::size_t bytes) {
  own_.note.signature = signature;
  std::memcpy(own_.note.bytes.data(), note, bytes);
  own_.note.round.store(posted_ + 1, std::memory_order_release);
  wake_everyone();
}

// Notes are read only once all are there. Then none changes until everyone has posted the round.
stretto_result Rounds::await_notes(std::span<const void*> notes, stretto_report& report) {
  bool has_all = true;
  for (int member = 0; member < size_; ++member) {
    const bool has_gone_on = has_posted(member, posted_ + 1);
    if (has_note(member)) continue;
    if (has_gone_on) return STRETTO_DECLINED;
    has_all = false;
  }
  if (!has_all) return stall();
  for (int member = 0; member < size_; ++member) {
    const Note& note = seat(member).note;
    if (!are_equal(note.signature, own_.note.signature)) {
      report = {nullptr, member, own_.note.signature, note.signature};
      return STRETTO_DIFFERS;
    }
    notes[member] = note.bytes.data();
  }
  return STRETTO_DONE;
}

stretto_signature Rounds::logged(int member, std::uint64_t round) const {
  SignatureWords words{};
  const LogEntry& entry = seat(member).log[round % slots_per_seat];
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = entry.signature[i].load(std::memory_order_acquire);
  return std::bit_cast<stretto_signature>(words);
}

// Nobody gets `lag` rounds past a difference, so both logs still hold the first one.
bool Rounds::find_difference(int member, stretto_report& report) const {
  std::uint64_t first = UINT64_MAX;
  for (std::size_t index = 0; index < slots_per_seat; ++index) {
    const std::uint64_t round = own_.log[index].round.load(std::memory_order_relaxed);
    const auto holds_round = [&](int one) {
      return seat(one).log[index].round.load(std::memory_order_relaxed) == round;
    };
    // Either may be posting, and overwrite an old entry while it is being compared.
    if (round != 0 && round < first && holds_round(member) &&
        !are_equal(logged(rank_, round), logged(member, round)) && holds_round(member) &&
        holds_round(rank_)) {
      first = round;
    }
  }
  if (first == UINT64_MAX) return false;
  report = {nullptr, member, logged(rank_, first), logged(member, first)};
  return true;
}

stretto_result Rounds::leave(stretto_report& report) {
  const std::uint64_t flag = own_flag();
  own_.rounds_posted.store(posted_, std::memory_order_relaxed);
  own_.last_flag.store(flag, std::memory_order_relaxed);
  if (header_.leavers.fetch_add(1) + 1 != static_cast<unsigned>(size_) || is_revoked())
    return STRETTO_DONE;
  for (int member = 0; member < size_; ++member) {
    if (seat(member).last_flag.load(std::memory_order_relaxed) == flag) continue;
    if (find_difference(member, report)) return STRETTO_DIFFERS;
    // They agree as far as both went, so one has made more calls.
    const std::uint64_t theirs = seat(member).rounds_posted.load(std::memory_order_relaxed);
    report = {nullptr, member, theirs < posted_ ? logged(rank_, theirs + 1) : stretto_signature{},
              theirs > posted_ ? logged(member, posted_ + 1) : stretto_signature{}};
    return STRETTO_DIFFERS;
  }
  return STRETTO_DONE;
}

bool Rounds::revoke(const SharedMemory& memory) {
  header_.revoked.store(1);
  for (const int index : indices_) control_.ring(index);
  const Clock::time_point start = Clock::now();
  for (int member = 0; member < size_; ++member) {
    // This member's own accesses are another thread's, and touch nothing that it must take back.
    while (const std::uint32_t patience = member == rank_ ? 0 : seat(member).accessing.load()) {
      if (!memory.is_alive(indices_[member])) break;
      const std::chrono::milliseconds limit(std::min(patience, Access::visit));
      if (!memory.exposes_everything() && Clock::now() - start > limit) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace stretto::detail
