// How a team keeps in step. Every collective is one or more *rounds*. In each, every member *posts*
// a slot: a flag and a small payload, starting in one cache line.
//
// The flag holds the round's number and a hash of every signature that the member has ever posted.
// So one comparison shows that a peer has come, and that the two have agreed in all their calls,
// even in those where neither waited for the other.
//
// A member need not wait for those whose data it does not use, but never gets more than `lag`
// rounds ahead of any. So a slot is never overwritten while in use.
//
// When all wait for all, the members of a small team read every slot. In a large one the flag goes
// up a tree and down again, in *bulletins* that may carry data too.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "stretto/transport.h"
#include "support/signature.hpp"
#include "support/system.hpp"
#include "transports/shared/control.hpp"
#include "transports/shared/team/block.hpp"
#include "transports/shared/team/tree.hpp"

namespace stretto::detail {

class Rounds {
 public:
  static constexpr std::uint64_t lag = slots_per_seat - 2;

  /// `indices` gives each member's index in the island. A small team has no `tree`.
  Rounds(const BlockView& block, Control control, int rank, std::vector<int> indices,
         const MemberTree* tree)
      : header_(block.header()),
        seats_(&block.seat(0)),
        seat_bytes_(block.shape.seat_bytes()),
        own_(block.seat(rank)),
        rank_(rank),
        size_(block.shape.members),
        trades_(size_ == 2 ? 1 : 0),
        control_(control),
        indices_(std::move(indices)),
        root_(tree != nullptr ? tree->root() : no_tree),
        parent_(tree != nullptr ? tree->parent(rank) : no_tree),
        children_(tree != nullptr ? tree->children(rank) : std::vector<int>()) {}
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] Seat& seat(int member) const {
    return *reinterpret_cast<Seat*>(offset_by(seats_, static_cast<unsigned>(member) * seat_bytes_));
  }
  [[nodiscard]] Branch& branch(int member) const { return branch_after(seat(member)); }
  [[nodiscard]] const std::vector<int>& children() const { return children_; }
  [[nodiscard]] std::uint64_t posted() const { return posted_; }
  /// Everyone has posted this round, and so has finished with all before it.
  [[nodiscard]] std::uint64_t verified() const { return verified_; }

  /// STRETTO_DONE once the next round's slot may be written.
  stretto_result make_room(stretto_report& report) {
    if (is_revoked()) return STRETTO_REVOKED;
    return posted_ < verified_ + lag ? STRETTO_DONE : wait_for_room(report);
  }
  /// STRETTO_DONE once everyone has posted `round`. Polling a slot slows the member that is about
  /// to write it, so a member that is ahead should wait for a round well past the one it needs.
  stretto_result catch_up(std::uint64_t round, stretto_report& report);

  [[nodiscard]] Slot& next_slot() const { return slot(rank_, posted_ + 1); }
  /// Of the round that this member posted last.
  [[nodiscard]] const Slot& slot(int member) const { return slot(member, posted_); }

  /// `all_wait` says that nobody can go on before everybody has posted.
  void post(const stretto_signature& signature, bool all_wait) {
    post(next_slot(), signature, all_wait);
  }
  [[gnu::always_inline]] void post(Slot& next, const stretto_signature& signature, bool all_wait) {
    const SignatureWords words = words_of(signature);
    const std::uint64_t round = ++posted_;
    history_ = hash_onto(history_, words);
    const std::uint64_t flag = history_ >> 16U << 16U | static_cast<std::uint16_t>(round);
    flags_[round % slots_per_seat] = flag;
    LogEntry& entry = own_.log[round % slots_per_seat];
    entry.round.store(round, std::memory_order_relaxed);
#pragma GCC unroll 3
    for (std::size_t i = 0; i < words.size(); ++i)
      entry.signature[i].store(words[i], std::memory_order_release);
    next.flag.store(flag, std::memory_order_release);
    if (control_.has_sleepers()) wake_after_post(all_wait);
  }

  /// Stores leave a core in order, so one that runs ahead would wait for each line in turn.
  void prepare_later_slot(std::size_t payload_bytes) const {
    prefetch_to_write(&slot(rank_, posted_ + 2), offsetof(Slot, payload) + payload_bytes);
  }
  /// Fetched beside the flag, its lines cost no second trip between the caches.
  static void prefetch_payload(const Slot& slot, std::size_t bytes) {
    for (std::size_t line = cache_line; line < offsetof(Slot, payload) + bytes; line += cache_line)
      __builtin_prefetch(offset_by(&slot, line));
  }

  /// Completes `look_ahead` for a giver whose posts have more than two lines.
  void prefetch_later_payload(int giver, std::size_t bytes) const {
    if (awaited_.round != posted_) prefetch_payload(slot(giver, posted_ + 2), bytes);
  }

  // Each is STRETTO_DONE once those members have posted the last round, and agree with this one.

  /// All members must call it in this round.
  [[gnu::always_inline]] stretto_result await_all(stretto_report& report) {
    if (size_ != 2) return has_tree() ? await_tree(report) : await(0, size_, report);
    const stretto_result result = check(1 - rank_, posted_, report);
    if (result == STRETTO_DONE) verified_ = posted_;
    return result;
  }
  /// `await_all` in a team with a tree. It calls `gather` once the children's bulletins have come
  /// up, and `spread` once the parent's has come down. Each may fill this member's own.
  template <class Gather, class Spread>
  stretto_result await_tree(stretto_report& report, Gather gather, Spread spread) {
    if (const stretto_result up = go_up(report, gather); up != STRETTO_DONE) return up;
    if (parent_ != rank_) {
      const stretto_result result =
          await_bulletin(parent_, branch(parent_).down, own_flag(), report);
      if (result != STRETTO_DONE) return result;
      spread();
    }
    pass_down();
    return STRETTO_DONE;
  }
  /// Only the way up. `taker` alone waits until it has ended, and may then read the root's
  /// bulletins.
  template <class Gather>
  stretto_result await_way_up(int taker, stretto_report& report, Gather gather) {
    const bool has_passed_up = passed_up_ == posted_;
    if (const stretto_result up = go_up(report, gather); up != STRETTO_DONE) return up;
    if (!has_passed_up) wake_after_way_up(taker);
    return rank_ == taker ? await_bulletin(root_, branch(root_).up, own_flag(), report)
                          : STRETTO_DONE;
  }
  /// For a taker whose givers, `first` up to `end`, may be ahead of it.
  [[gnu::always_inline]] stretto_result await_givers(int first, int end, stretto_report& report) {
    if (size_ != 2 && end - first > 1) return await(first, end, report);
    const int giver = first == rank_ ? first + 1 : first;
    if (giver == end) return STRETTO_DONE;
    const stretto_result result = check(giver, posted_, report);
    if (result != STRETTO_DONE) return fall_behind(giver, result);
    if (size_ == 2) verified_ = posted_;
    if (awaited_.round != posted_) look_ahead(giver);
    run_ = {posted_, giver};
    return result;
  }

  /// For a wait that is not for a post.
  stretto_result stall_on(int member) {
    awaited_ = {posted_, 0, 0, member};
    return stall();
  }
  /// Whether the last call that stalled was waiting for `member`.
  [[nodiscard]] bool awaits(int member) const {
    return member == awaited_.member || (member >= awaited_.first && member < awaited_.end &&
                                         member != rank_ && !has_posted(member, awaited_.round));
  }
  /// For progress that is not a post.
  void wake_everyone() const {
    if (control_.has_sleepers()) wake_after_post(false);
  }
  void wake(int member) const {
    if (control_.has_sleepers()) control_.ring(indices_[member]);
  }
  /// Only those that have said in their seats that they wait for takers.
  void wake_givers() const;

  // Before a round, a member may show a note. It is apart from the slots, so that one who posts
  // without a note need know nothing of them.
  void show_note(const stretto_signature& signature, const void* note, std::size_t bytes);
  [[nodiscard]] bool has_note(int member) const {
    return seat(member).note.round.load(std::memory_order_acquire) == posted_ + 1;
  }
  /// STRETTO_DECLINED once a member has posted the round without one.
  stretto_result await_notes(std::span<const void*> notes, stretto_report& report);

  /// For any thread that has reason to think that `member` disagrees with this one. False if the
  /// round in which they differ is not among the last that both have posted.
  bool find_difference(int member, stretto_report& report) const;
  /// This member will post no more. The last to say so compares all members' histories.
  stretto_result leave(stretto_report& report);

  [[nodiscard]] bool is_revoked() const {
    return header_.revoked.load(std::memory_order_relaxed) != 0;
  }
  /// Fails the team and waits until no member is inside an Access. False if one that is stopped
  /// may still be.
  bool revoke(const SharedMemory& memory);

  /// Permission to touch other members' memory, granted unless the team is revoked.
  class Access {
   public:
    /// How long a rank that fails waits for one that is inside, in milliseconds. What a piece
    /// touches can be set aside afterwards, but what a visit touches is the caller's.
    static constexpr std::uint32_t piece = 500;
    static constexpr std::uint32_t visit = 10'000;

    explicit Access(const Rounds& rounds, std::uint32_t patience = piece)
        : flag_(rounds.own_.accessing) {
      flag_.store(patience);
      granted_ = rounds.header_.revoked.load() == 0;
    }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() { flag_.store(0, std::memory_order_release); }
    explicit operator bool() const { return granted_; }

   private:
    std::atomic<std::uint32_t>& flag_;
    bool granted_;
  };

 private:
  static constexpr int no_tree = -1;

  /// The posts of members `first` up to `end`, and perhaps something else from `member`.
  struct Awaited {
    std::uint64_t round = 0;
    int first = 0;
    int end = 0;
    int member = -1;
  };

  /// The last round in which this member took from a single giver.
  struct Run {
    std::uint64_t round = 0;
    int giver = -1;
  };

  // Two members trade slots on every turn of the ring. Each then writes to lines that it read
  // last and still holds, which halves the traffic between their caches.
  [[nodiscard]] Slot& slot(int member, std::uint64_t round) const {
    const std::uint64_t place = static_cast<unsigned>(member) ^ (round / slots_per_seat & trades_);
    return seat(static_cast<int>(place)).slots[round % slots_per_seat];
  }

  /// Negative, zero or positive as the flag is of an earlier round, the same or a later one.
  static int compare_rounds(std::uint64_t flag, std::uint64_t round) {
    return static_cast<std::int16_t>(flag - round);
  }
  [[nodiscard]] bool has_posted(int member, std::uint64_t round) const {
    return compare_rounds(slot(member, round).flag.load(std::memory_order_acquire), round) >= 0;
  }

  [[nodiscard]] stretto_result stall() const {
    return is_revoked() ? STRETTO_REVOKED : STRETTO_STALLED;
  }

  [[gnu::always_inline]] stretto_result check(int member, std::uint64_t round,
                                              stretto_report& report) {
    const std::uint64_t flag = slot(member, round).flag.load(std::memory_order_acquire);
    if (flag == flags_[round % slots_per_seat]) return STRETTO_DONE;
    return examine(member, round, flag, report);
  }
  /// For a flag that is not the expected one.
  stretto_result examine(int member, std::uint64_t round, std::uint64_t flag,
                         stretto_report& report);
  stretto_result await(int first, int end, stretto_report& report);
  stretto_result wait_for_room(stretto_report& report);
  stretto_result fall_behind(int giver, stretto_result result);

  /// For a giver that was found posted with no waiting, and so is probably further ahead.
  void look_ahead(int giver) const {
    const Slot& later = slot(giver, posted_ + 2);
    __builtin_prefetch(&slot(giver, posted_ + 1));
    __builtin_prefetch(&later);
    __builtin_prefetch(offset_by(&later, cache_line));
  }

  [[nodiscard]] std::uint64_t own_flag() const { return flags_[posted_ % slots_per_seat]; }
  [[nodiscard]] bool has_tree() const { return parent_ != no_tree; }
  stretto_result await_tree(stretto_report& report);
  stretto_result await_children(stretto_report& report);
  stretto_result await_bulletin(int member, const Bulletin& bulletin, std::uint64_t expected,
                                stretto_report& report);
  template <class Gather>
  stretto_result go_up(stretto_report& report, Gather gather) {
    if (passed_up_ == posted_) return STRETTO_DONE;
    if (const stretto_result all = await_children(report); all != STRETTO_DONE) return all;
    gather();
    pass_up();
    return STRETTO_DONE;
  }
  void wake_after_way_up(int taker) const;
  void pass_up();
  void pass_down();

  [[nodiscard]] stretto_signature logged(int member, std::uint64_t round) const;
  void wake_after_post(bool all_wait) const;

  TeamHeader& header_;
  Seat* seats_;
  std::size_t seat_bytes_;
  Seat& own_;
  int rank_;
  int size_;
  std::uint64_t trades_;  // 1 in a pair
  std::uint64_t posted_ = 0;
  std::uint64_t verified_ = 0;
  std::uint64_t history_ = 0;
  Control control_;
  int next_member_ = 0;  // where `await` goes on after a stall
  Awaited awaited_;
  Run run_;
  std::array<std::uint64_t, slots_per_seat> flags_{};  // this member's own
  std::vector<int> indices_;

  int root_;
  int parent_;
  std::vector<int> children_;
  // The last rounds in which this member did so.
  std::uint64_t passed_up_ = 0;
  std::uint64_t passed_down_ = 0;
  std::uint64_t flag_passed_up_ = 0;
  unsigned polls_ = 0;  // of bulletins, since this member passed one on
};

}  // namespace stretto::detail
