// How a team keeps in step. Every collective is one or more rounds. In a round each member posts a
// slot: the round's number, the call's signature and a small payload, starting in one cache line.
//
// A member need not wait for those whose data it does not use, but before it posts round n it has
// checked every slot of round n - 2. So a ring of four slots is never overwritten while in use.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "stretto/transport.h"
#include "support/signature.hpp"
#include "transports/common/control.hpp"
#include "transports/common/team_memory.hpp"

namespace stretto::detail {

/// Every member reads every slot, so slots shrink as teams grow.
constexpr std::size_t slot_payload_bytes(std::size_t size) {
  return std::max<std::size_t>(32 * kib / std::max<std::size_t>(size, 2) / cache_line, 4) *
         cache_line;
}

class Rounds {
 public:
  static constexpr int everyone = -1;
  static constexpr int no_one = -2;
  static constexpr std::size_t payload_in_first_line =
      cache_line - sizeof(std::uint64_t) - sizeof(stretto_signature);

  static std::size_t block_bytes(std::size_t size) {
    return sizeof(TeamHeader) + size * (sizeof(Presence) + sizeof(Card) + ring * stride_for(size));
  }

  /// `indices` gives each member's index in the island.
  Rounds(std::byte* block, Control control, int rank, std::vector<int> indices)
      : header_(reinterpret_cast<TeamHeader*>(block)),
        presence_(reinterpret_cast<Presence*>(block + sizeof(TeamHeader))),
        cards_(reinterpret_cast<Card*>(presence_ + indices.size())),
        slots_(reinterpret_cast<std::byte*>(cards_ + indices.size())),
        stride_(stride_for(indices.size())),
        rank_(rank),
        size_(static_cast<int>(indices.size())),
        control_(control),
        indices_(std::move(indices)) {}
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds() { header_->closed.fetch_add(1); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// STRETTO_DONE once the next round's slot may be written.
  stretto_result make_room(stretto_report& report) {
    return checked_ + lag > posted_ ? STRETTO_DONE : check_through(posted_ + 1 - lag, report);
  }

  [[nodiscard]] std::byte* next_payload() const { return payload_of(slot(rank_, posted_ + 1)); }
  /// Of the round that was posted last.
  [[nodiscard]] const std::byte* payload(int member) const {
    return payload_of(slot(member, posted_));
  }

  /// `all_wait` says that nobody can go on before everybody has posted.
  void post(const stretto_signature& signature, bool all_wait) {
    Slot& mine = slot(rank_, ++posted_);
    const SignatureWords words = words_of(signature);
    store(words, mine.signature);
    mine.round.store(posted_, std::memory_order_release);
    store(words, signatures_[posted_ % ring]);
    if (control_.has_sleepers()) wake(all_wait);
  }

  /// STRETTO_DONE once `member`, everyone or no one has posted the last round, with our signature.
  stretto_result await(int member, stretto_report& report) {
    if (member == everyone) return check_through(posted_, report);
    if (member == no_one) return STRETTO_DONE;
    awaited_round_ = posted_;
    awaited_member_ = member;
    return check(member, posted_, report);
  }

  // Before a round, a member may show a card. It is apart from the slots, so that one who posts
  // without a card need know nothing of them.
  void show_card(const stretto_signature& signature, const void* card, std::size_t bytes);
  [[nodiscard]] bool has_card(int member) const {
    return cards_[member].round.load(std::memory_order_acquire) == posted_ + 1;
  }
  /// STRETTO_DECLINED once a member has posted the round without one.
  stretto_result await_cards(std::span<const void*> cards, stretto_report& report) const;

  /// Whether the last call that stalled was waiting for `member`.
  [[nodiscard]] bool awaits(int member) const {
    return (awaited_member_ == everyone || awaited_member_ == member) &&
           !has_posted(member, awaited_round_);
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
        : flag_(rounds.presence_[rounds.rank_].accessing) {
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
  static constexpr std::uint64_t lag = 2;
  static constexpr std::uint64_t ring = 2 * lag;

  struct Slot {
    std::atomic<std::uint64_t> round;
    stretto_signature signature;
  };

  struct alignas(cache_line) Presence {
    std::atomic<std::uint32_t> accessing;
  };

  struct alignas(cache_line) Card {
    std::atomic<std::uint64_t> round;
    stretto_signature signature;
    std::array<std::byte, STRETTO_CARD_BYTES> bytes;
  };

  static std::size_t stride_for(std::size_t size) {
    return round_up(sizeof(Slot) + slot_payload_bytes(size), cache_line);
  }
  static std::byte* payload_of(Slot& slot) { return reinterpret_cast<std::byte*>(&slot + 1); }

  // Two members trade slots on every turn of the ring. Each then writes to lines that it read
  // last and still holds, which halves the traffic between their caches.
  [[nodiscard]] Slot& slot(int member, std::uint64_t round) const {
    const auto place = static_cast<std::uint64_t>(member) ^ (size_ == 2 ? round / ring % 2 : 0);
    return *reinterpret_cast<Slot*>(slots_ + (round % ring * size_ + place) * stride_);
  }

  [[nodiscard]] bool has_posted(int member, std::uint64_t round) const {
    return slot(member, round).round.load(std::memory_order_acquire) >= round;
  }

  stretto_result check(int member, std::uint64_t round, stretto_report& report) const {
    if (!has_posted(member, round)) return is_revoked() ? STRETTO_REVOKED : STRETTO_STALLED;
    const stretto_signature& theirs = slot(member, round).signature;
    const stretto_signature& ours = signatures_[round % ring];
    if (are_equal(theirs, ours)) return STRETTO_DONE;
    report = {nullptr, member, ours, theirs};
    return STRETTO_DIFFERS;
  }

  stretto_result check_through(std::uint64_t round, stretto_report& report) {
    for (; checked_ < round; ++checked_, next_member_ = 0) {
      for (; next_member_ < size_; ++next_member_) {
        if (next_member_ == rank_) continue;
        const stretto_result result = check(next_member_, checked_ + 1, report);
        if (result != STRETTO_DONE) {
          awaited_round_ = round;
          awaited_member_ = everyone;
          return result;
        }
      }
    }
    return STRETTO_DONE;
  }

  void wake(bool all_wait) const;

  TeamHeader* header_;
  Presence* presence_;
  Card* cards_;
  std::byte* slots_;
  std::size_t stride_;
  int rank_;
  int size_;
  std::uint64_t posted_ = 0;
  std::uint64_t checked_ = 0;
  int next_member_ = 0;  // of round checked_ + 1
  int awaited_member_ = no_one;
  std::uint64_t awaited_round_ = 0;
  std::array<stretto_signature, ring> signatures_{};
  Control control_;
  std::vector<int> indices_;
};

}  // namespace stretto::detail
