// How a team keeps in step. Every collective is one or more rounds. In a round each member posts a
// slot: the round's number, the call's signature and a small payload, starting in one cache line.
//
// A member need not wait for those whose data it does not use, but before it posts round n it knows
// that everyone has posted round n - lag, with its own signature. So a ring of twice that many
// slots is never overwritten while in use.
//
// In a small team each member learns that by reading every slot. In a large one it goes up a tree
// and down again. Either way, no line is written by more than one member, or two in a pair.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "stretto/transport.h"
#include "support/signature.hpp"
#include "support/system.hpp"
#include "transports/common/control.hpp"
#include "transports/common/team_memory.hpp"

namespace stretto::detail {

class Rounds {
 public:
  /// Half of it must outlast the few misses in which a distant member hears that there is room.
  static constexpr std::uint64_t lag = 64;
  static constexpr std::uint64_t ring = 2 * lag;
  static constexpr std::size_t header_bytes = sizeof(std::uint64_t) + sizeof(stretto_signature);
  static constexpr std::size_t payload_bytes = 5 * cache_line - header_bytes;
  /// A core has about this many misses in flight at once, so a level of the tree costs one.
  static constexpr int children_each = 8;
  /// Up to here, reading every slot is no slower than going up and down two levels.
  static constexpr int largest_flat_team = 2 * children_each;

  static std::size_t block_bytes(std::size_t size) {
    return sizeof(TeamHeader) + size * sizeof(Seat);
  }

  /// `indices` gives each member's index in the island.
  Rounds(std::byte* block, Control control, int rank, std::vector<int> indices)
      : header_(reinterpret_cast<TeamHeader*>(block)),
        seats_(reinterpret_cast<Seat*>(block + sizeof(TeamHeader))),
        rank_(rank),
        size_(static_cast<int>(indices.size())),
        control_(control),
        indices_(std::move(indices)) {}
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds() { header_->closed.fetch_add(1); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::uint64_t next_round() const { return posted_ + 1; }

  /// STRETTO_DONE once the next round's slot may be written, and everyone has posted `needed`,
  /// which is the same for all.
  stretto_result make_room(stretto_report& report, std::uint64_t needed = 0) {
    if (checked_ + lag > posted_ && checked_ >= needed) return STRETTO_DONE;
    return catch_up(needed, report);
  }

  [[nodiscard]] std::byte* payload(int member, std::uint64_t round) const {
    return slot(member, round).payload.data();
  }
  [[nodiscard]] std::byte* next_payload() const { return payload(rank_, posted_ + 1); }
  /// Of the round that was posted last.
  [[nodiscard]] const std::byte* payload(int member) const { return payload(member, posted_); }
  /// Fetched beside the flag, its lines cost no second trip between the caches.
  void prefetch_payload(int member, std::size_t bytes) const {
    for (std::size_t line = cache_line - header_bytes; line < bytes; line += cache_line) {
      __builtin_prefetch(payload(member) + line);
    }
  }

  /// Stores leave a core in order, so one that runs ahead would wait for each line in turn.
  void prepare_later_slot(std::size_t bytes) const {
    prefetch_to_write(&slot(rank_, posted_ + 2), header_bytes + bytes);
  }

  /// `all_wait` says that nobody can go on before everybody has posted.
  void post(const stretto_signature& signature, bool all_wait) {
    Slot& mine = slot(rank_, ++posted_);
    const SignatureWords words = words_of(signature);
    store(words, mine.signature);
    mine.round.store(posted_, std::memory_order_release);
    store(words, signatures_[posted_ % ring]);
    awaited_ = {};
    if (control_.has_sleepers()) wake(all_wait);
  }

  // Each is STRETTO_DONE once those members have posted the last round, with our signature.

  /// Every member must wait so.
  stretto_result await_all(stretto_report& report) {
    return has_tree() ? check_by_tree(report) : check_through(posted_, report);
  }
  /// Everyone, for one member alone.
  stretto_result await_each(stretto_report& report);
  stretto_result await_one(int member, stretto_report& report) {
    if (member == rank_) return STRETTO_DONE;
    const stretto_result result = check(member, posted_, report);
    if (result == STRETTO_DONE) look_ahead(member);
    awaited_ = {posted_, false, result == STRETTO_DONE ? -1 : member};
    return result;
  }

  // Before a round, a member may show a note. It is apart from the slots, so that one who posts
  // without a note need know nothing of them.
  void show_note(const stretto_signature& signature, const void* note, std::size_t bytes);
  [[nodiscard]] bool has_note(int member) const {
    return seats_[member].note.round.load(std::memory_order_acquire) == posted_ + 1;
  }
  /// STRETTO_DECLINED once a member has posted the round without one.
  stretto_result await_notes(std::span<const void*> notes, stretto_report& report);

  /// Whether the last call that stalled was waiting for `member`.
  [[nodiscard]] bool awaits(int member) const {
    return member == awaited_.member ||
           (awaited_.is_everyone && !has_posted(member, awaited_.round));
  }

  [[nodiscard]] bool is_revoked() const {
    return header_->revoked.load(std::memory_order_relaxed) != 0;
  }

  /// Fails the team and waits until no member is inside an Access. False if one that is stopped
  /// may still be.
  bool revoke(const SharedMemory& memory);

  /// Leave to touch other members' memory, granted unless the team is revoked.
  class Access {
   public:
    /// How long a rank that fails waits for one that is inside, in milliseconds. What a piece
    /// touches can be set aside afterwards, but what a visit touches is the caller's.
    static constexpr std::uint32_t piece = 500;
    static constexpr std::uint32_t visit = 10'000;

    explicit Access(const Rounds& rounds, std::uint32_t patience = piece)
        : flag_(rounds.seats_[rounds.rank_].accessing) {
      flag_.store(patience);
      granted_ = rounds.header_->revoked.load() == 0;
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
  struct alignas(cache_line) Slot {
    std::atomic<std::uint64_t> round;
    stretto_signature signature;
    std::array<std::byte, payload_bytes> payload;
  };

  struct alignas(cache_line) Note {
    std::atomic<std::uint64_t> round;
    stretto_signature signature;
    std::array<std::byte, STRETTO_NOTE_BYTES> bytes;
  };

  /// What one member writes. It is a few pages, which the kernel can keep near that member.
  struct Seat {
    alignas(cache_line) std::atomic<std::uint32_t> accessing;
    alignas(cache_line) std::atomic<std::uint64_t> gathered;  // posted by its whole subtree
    alignas(cache_line) std::atomic<std::uint64_t> released;  // posted by everyone
    Note note;
    std::array<Slot, ring> slots;
  };

  struct Awaited {
    std::uint64_t round = 0;
    bool is_everyone = false;
    int member = -1;
  };

  // Two members trade slots on every turn of the ring. Each then writes to lines that it read
  // last and still holds, which halves the traffic between their caches.
  [[nodiscard]] Slot& slot(int member, std::uint64_t round) const {
    const auto place = static_cast<std::uint64_t>(member) ^ (size_ == 2 ? round / ring % 2 : 0);
    return seats_[place].slots[round % ring];
  }

  /// For a giver that has just been found posted. If that took no waiting, it is probably ahead.
  void look_ahead(int member) const {
    if (awaited_.round == posted_) return;
    for (const std::uint64_t round : {posted_ + 1, posted_ + 2}) {
      __builtin_prefetch(&slot(member, round));
      __builtin_prefetch(offset_by(&slot(member, round), cache_line));
    }
  }

  [[nodiscard]] bool has_posted(int member, std::uint64_t round) const {
    return slot(member, round).round.load(std::memory_order_acquire) >= round;
  }

  [[nodiscard]] stretto_result stall() const {
    return is_revoked() ? STRETTO_REVOKED : STRETTO_STALLED;
  }

  stretto_result check(int member, std::uint64_t round, stretto_report& report) const {
    if (!has_posted(member, round)) return stall();
    const stretto_signature& theirs = slot(member, round).signature;
    const stretto_signature& ours = signatures_[round % ring];
    if (are_equal(theirs, ours)) return STRETTO_DONE;
    report = {nullptr, member, ours, theirs};
    return STRETTO_DIFFERS;
  }

  /// Goes on from where it last stalled.
  stretto_result check_everyone(std::uint64_t round, stretto_report& report) {
    for (; next_member_ < size_; ++next_member_) {
      if (next_member_ == rank_) continue;
      const stretto_result result = check(next_member_, round, report);
      if (result != STRETTO_DONE) return result;
    }
    next_member_ = 0;
    return STRETTO_DONE;
  }

  stretto_result check_through(std::uint64_t round, stretto_report& report) {
    for (; checked_ < round; ++checked_) {
      if (const stretto_result result = check_everyone(checked_ + 1, report);
          result != STRETTO_DONE) {
        awaited_ = {round, true};
        return result;
      }
    }
    return STRETTO_DONE;
  }

  stretto_result catch_up(std::uint64_t needed, stretto_report& report);

  [[nodiscard]] bool has_tree() const { return size_ > largest_flat_team; }
  [[nodiscard]] int parent() const { return (rank_ - 1) / children_each; }
  [[nodiscard]] int first_child(int member) const {
    return std::min(member * children_each + 1, size_);
  }
  stretto_result check_by_tree(stretto_report& report);
  /// Passes on what is known of the rounds that this member has posted.
  stretto_result serve_tree(stretto_report& report);

  void wake(bool all_wait) const;

  TeamHeader* header_;
  Seat* seats_;
  int rank_;
  int size_;
  std::uint64_t posted_ = 0;
  std::uint64_t checked_ = 0;  // in a tree, the same on all members when they post a round
  int next_member_ = 0;
  Awaited awaited_;
  std::array<stretto_signature, ring> signatures_{};
  Control control_;
  std::vector<int> indices_;
};

}  // namespace stretto::detail
