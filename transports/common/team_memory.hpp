#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "support/bytes.hpp"
#include "transports/common/shared_memory.hpp"
#include "transports/common/team_sizes.hpp"

namespace stretto::detail {

/// The first line of a team's shared block.
struct alignas(cache_line) TeamHeader {
  std::atomic<std::uint32_t> revoked;
  std::atomic<std::uint32_t> closed;  // members that will not touch the block again
};

/// What one rank's teams share. A team borrows staging for one call only, so that further
/// communicators cost just their slots. Any thread may call it.
class TeamMemory {
 public:
  explicit TeamMemory(SharedMemory& memory) : memory_(memory) {}

  [[nodiscard]] SharedMemory& memory() const { return memory_; }

  Address borrow_staging() {
    const std::scoped_lock lock(mutex_);
    if (spare_staging_.empty()) {
      spare_staging_.reserve(++staging_count_);
      return memory_.allocate(staging_bytes);
    }
    const Address address = spare_staging_.back();
    spare_staging_.pop_back();
    return address;
  }

  void return_staging(Address address) {
    const std::scoped_lock lock(mutex_);
    spare_staging_.push_back(address);
  }

  /// Members close a team one by one, so its block is freed by a later call.
  Address allocate_block(std::size_t bytes, int members) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(blocks_, [&](const Block& block) {
      if (block.header->closed.load() != block.members) return false;
      memory_.release(block.address, block.bytes);
      return true;
    });
    const Address address = memory_.allocate(bytes);
    blocks_.push_back({address, bytes, reinterpret_cast<TeamHeader*>(memory_.map(address, bytes)),
                       static_cast<std::uint32_t>(members)});
    return address;
  }

 private:
  struct Block {
    Address address;
    std::size_t bytes;
    const TeamHeader* header;
    std::uint32_t members;
  };

  SharedMemory& memory_;
  std::mutex mutex_;
  std::vector<Address> spare_staging_;
  std::size_t staging_count_ = 0;
  std::vector<Block> blocks_;
};

}  // namespace stretto::detail
