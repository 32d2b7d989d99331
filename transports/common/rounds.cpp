#include "transports/common/rounds.hpp"

#include <cstring>
#include <thread>

#include "support/system.hpp"

namespace stretto::detail {

stretto_result Rounds::await_each(stretto_report& report) {
  if (has_tree()) {
    awaited_ = {posted_, true};
    return check_everyone(posted_, report);
  }
  const stretto_result result = check_through(posted_, report);
  if (result == STRETTO_DONE && size_ == 2) look_ahead(1 - rank_);
  return result;
}

// Polling a slot slows the member that is about to write it. So one that is out of room waits for
// half of it, and then reads those slots together. A tree needs every member's help, and clears
// all.
stretto_result Rounds::catch_up(std::uint64_t needed, stretto_report& report) {
  if (has_tree()) return check_by_tree(report);
  const std::uint64_t round =
      checked_ + lag > posted_ ? needed : std::max(needed, posted_ - lag / 2);
  for (int member = 0; member < size_; ++member) {
    if (has_posted(member, round)) continue;
    awaited_ = {round, true};
    return stall();
  }
  for (std::uint64_t earlier = checked_ + 1; size_ == 2 && earlier < round; ++earlier) {
    __builtin_prefetch(&slot(1 - rank_, earlier));
  }
  return check_through(round, report);
}

stretto_result Rounds::check_by_tree(stretto_report& report) {
  const stretto_result result = serve_tree(report);
  if (result != STRETTO_DONE) return result;
  checked_ = posted_;
  awaited_ = {};
  return result;
}

stretto_result Rounds::serve_tree(stretto_report& report) {
  Seat& own = seats_[rank_];
  const auto wait_for = [&](int member, stretto_result result) {
    awaited_ = {posted_, true, member};
    return result;
  };
  const auto has_children = [&](int member) { return first_child(member) < size_; };
  const int end = first_child(rank_ + 1);
  for (std::uint64_t round = own.gathered.load(std::memory_order_relaxed) + 1;
       has_children(rank_) && round <= posted_; ++round) {
    for (int child = first_child(rank_); child < end; ++child) {
      const stretto_result result = check(child, round, report);
      if (result != STRETTO_DONE) return wait_for(child, result);
      if (has_children(child) && seats_[child].gathered.load(std::memory_order_acquire) < round) {
        return wait_for(child, stall());
      }
    }
    own.gathered.store(round, std::memory_order_release);
    control_.ring(indices_[parent()]);
  }
  if (rank_ != 0 && seats_[parent()].released.load(std::memory_order_acquire) < posted_) {
    return wait_for(parent(), stall());
  }
  own.released.store(posted_, std::memory_order_release);
  for (int child = first_child(rank_); child < end; ++child) control_.ring(indices_[child]);
  return STRETTO_DONE;
}

// When all wait for all, only the last to post wakes the sleepers, or the tree does.
void Rounds::wake(bool all_wait) const {
  if (all_wait && has_tree()) {
    // Those with a note wait for any post without one. If the parent has none, they nap it out.
    if (seats_[parent()].note.round.load() != posted_) return control_.ring(indices_[parent()]);
  } else if (all_wait) {
    // A full barrier, so that of two who post last together at least one sees the other.
    slot(rank_, posted_).round.fetch_add(0);
    for (int member = 0; member < size_; ++member) {
      if (!has_posted(member, posted_) && seats_[member].note.round.load() != posted_) return;
    }
  }
  for (const int index : indices_) control_.ring(index);
}

void Rounds::show_note(const stretto_signature& signature, const void* note, std::size_t bytes) {
  Note& mine = seats_[rank_].note;
  mine.signature = signature;
  std::memcpy(mine.bytes.data(), note, bytes);
  mine.round.store(posted_ + 1, std::memory_order_release);
  if (control_.has_sleepers()) wake(false);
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
  // One that has no note may need the tree before it can post.
  if (!has_all)
    return has_tree() && serve_tree(report) == STRETTO_DIFFERS ? STRETTO_DIFFERS : stall();
  for (int member = 0; member < size_; ++member) {
    if (!are_equal(seats_[member].note.signature, seats_[rank_].note.signature)) {
      report = {nullptr, member, seats_[rank_].note.signature, seats_[member].note.signature};
      return STRETTO_DIFFERS;
    }
    notes[member] = seats_[member].note.bytes.data();
  }
  return STRETTO_DONE;
}

bool Rounds::revoke(const SharedMemory& memory) {
  header_->revoked.store(1);
  wake(false);
  const Clock::time_point start = Clock::now();
  for (int member = 0; member < size_; ++member) {
    while (const std::uint32_t patience = seats_[member].accessing.load()) {
      if (!memory.is_alive(indices_[member])) break;
      const std::chrono::milliseconds limit(std::min(patience, Access::visit));
      if (!memory.exposes_everything() && Clock::now() - start > limit) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace stretto::detail
