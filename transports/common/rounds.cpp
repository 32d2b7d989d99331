#include "transports/common/rounds.hpp"

#include <thread>

#include "support/system.hpp"

namespace stretto::detail {

// When all wait for all, only the last to post wakes the sleepers.
void Rounds::wake(bool all_wait) const {
  if (all_wait) {
    // A full barrier, so that of two who post last together at least one sees the other.
    slot(rank_, posted_).round.fetch_add(0);
    for (int member = 0; member < size_; ++member) {
      if (!has_posted(member, posted_)) return;
    }
  }
  for (const int index : indices_) control_.ring(index);
}

bool Rounds::revoke(const SharedMemory& memory) {
  header_->revoked.store(1);
  wake(false);
  const auto patience_ends = Clock::now() + std::chrono::milliseconds(500);
  for (int member = 0; member < size_; ++member) {
    while (presence_[member].accessing.load() != 0 && memory.is_alive(indices_[member])) {
      if (!memory.exposes_everything() && Clock::now() > patience_ends) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

}  // namespace stretto::detail
