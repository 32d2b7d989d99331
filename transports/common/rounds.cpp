#include "transports/common/rounds.hpp"

#include <cstring>
#include <thread>

#include "support/system.hpp"

namespace stretto::detail {

// When all wait for all, only the last to post wakes the sleepers.
void Rounds::wake(bool all_wait) const {
  if (all_wait) {
    // A full barrier, so that of two who post last together at least one sees the other.
    slot(rank_, posted_).round.fetch_add(0);
    for (int member = 0; member < size_; ++member) {
      if (!has_posted(member, posted_) && cards_[member].round.load() != posted_) return;
    }
  }
  for (const int index : indices_) control_.ring(index);
}

void Rounds::show_card(const stretto_signature& signature, const void* card, std::size_t bytes) {
  Card& mine = cards_[rank_];
  mine.signature = signature;
  std::memcpy(mine.bytes.data(), card, bytes);
  mine.round.store(posted_ + 1, std::memory_order_release);
  if (control_.has_sleepers()) wake(false);
}

// Cards are read only once all are there. Then none changes until everyone has posted the round.
stretto_result Rounds::await_cards(std::span<const void*> cards, stretto_report& report) const {
  bool has_all = true;
  for (int member = 0; member < size_; ++member) {
    const bool has_gone_on = has_posted(member, posted_ + 1);
    if (has_card(member)) continue;
    if (has_gone_on) return STRETTO_DECLINED;
    has_all = false;
  }
  if (!has_all) return is_revoked() ? STRETTO_REVOKED : STRETTO_STALLED;
  for (int member = 0; member < size_; ++member) {
    if (!are_equal(cards_[member].signature, cards_[rank_].signature)) {
      report = {nullptr, member, cards_[rank_].signature, cards_[member].signature};
      return STRETTO_DIFFERS;
    }
    cards[member] = cards_[member].bytes.data();
  }
  return STRETTO_DONE;
}

bool Rounds::revoke(const SharedMemory& memory) {
  header_->revoked.store(1);
  wake(false);
  const Clock::time_point start = Clock::now();
  for (int member = 0; member < size_; ++member) {
    while (const std::uint32_t patience = presence_[member].accessing.load()) {
      if (!memory.is_alive(indices_[member])) break;
      const std::chrono::milliseconds limit(std::min(patience, Access::visit));
      if (!memory.exposes_everything() && Clock::now() - start > limit) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace stretto::detail
