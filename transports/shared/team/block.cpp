#include "transports/shared/team/block.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <span>

namespace stretto::detail {
namespace {

/// Blocks that are kept with their pages, for programs that make and free communicators in a loop.
constexpr std::size_t most_kept = 8;

/// Touches only what the last team did.
void clear(const BlockView& block) {
  std::uint64_t rounds = 0;
  for (int member = 0; member < block.shape.members; ++member)
    rounds = std::max(rounds, block.seat(member).rounds_posted.load());
  const std::size_t used = std::min<std::uint64_t>(rounds + 1, slots_per_seat);
  for (int member = 0; member < block.shape.members; ++member) {
    Seat& seat = block.seat(member);
    std::memset(static_cast<void*>(&seat), 0, offsetof(Seat, note) + cache_line);
    std::memset(static_cast<void*>(seat.log.data()), 0, used * sizeof(LogEntry));
    for (Slot& slot : std::span(seat.slots).first(used))
      slot.flag.store(0, std::memory_order_relaxed);
    if (!block.shape.has_branches) continue;
    for (Bulletin* bulletin : {&branch_after(seat).up, &branch_after(seat).down})
      bulletin->flag.store(0, std::memory_order_relaxed);
  }
  std::memset(static_cast<void*>(&block.header()), 0, sizeof(TeamHeader));
}

}  // namespace

Address BlockPool::allocate(const BlockShape& shape) {
  Lock lock(mutex_);
  take_back(2);
  BlockView block{{}, shape};
  const auto spare = std::ranges::find(spare_, shape, &BlockView::shape);
  if (spare != spare_.end()) {
    block = *spare;
    spare_.erase(spare);
  }
  lock.unlock();
  if (block.range) {
    clear(block);
  } else {
    block.range = memory_.allocate(block.shape.bytes());
  }
  if (shape.has_own_pages) {
    // Its pages suit only these members. A huge page would hold many seats; if the advice is
    // refused, only speed suffers.
    madvise(block.range.data, shape.bytes(), MADV_NOHUGEPAGE);
    block.header().is_surplus.store(1, std::memory_order_relaxed);
  }
  block.header().holders.store(shape.members + 1, std::memory_order_relaxed);
  return block.range.address;
}

void BlockPool::let_go(const BlockView& block, bool is_owner) noexcept {
  TeamHeader& header = block.header();
  if (is_owner) {
    const Lock lock(mutex_);
    try {
      take_back(2);
      if (closing_.size() >= most_kept) header.is_surplus.store(1, std::memory_order_relaxed);
      closing_.push_back(block);
    } catch (const std::bad_alloc&) {
      header.is_surplus.store(1, std::memory_order_relaxed);  // only its addresses are lost
    }
  }
  if (header.holders.fetch_sub(1) != 2) return;
  // The owner may never call again, so the last member frees all pages but the header's.
  const std::size_t page = page_bytes();
  if (header.is_surplus.load(std::memory_order_relaxed) != 0 && block.shape.bytes() > page)
    memory_.discard(block.range.address + page, block.shape.bytes() - page);
  header.holders.store(0, std::memory_order_release);
}

void BlockPool::tidy() {
  const Lock lock(mutex_);
  take_back(256);
}

void BlockPool::take_back(std::size_t most_looks) {
  const auto release = [this](const BlockView& block) {
    memory_.release(block.range.address, block.shape.bytes());
  };
  for (std::size_t looks = std::min(most_looks, closing_.size()); looks > 0; --looks) {
    const BlockView block = closing_.front();
    if (block.header().holders.load(std::memory_order_acquire) != 0) {
      closing_.push_back(block);
    } else if (block.header().is_surplus.load(std::memory_order_relaxed) != 0) {
      release(block);
    } else {
      spare_.push_back(block);
    }
    closing_.pop_front();
  }
  for (; spare_.size() > most_kept; spare_.erase(spare_.begin())) release(spare_.front());
}

}  // namespace stretto::detail
