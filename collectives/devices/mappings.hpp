// How one rank's kernel comes to reach another's buffer.
//
// Mapping an allocation takes far longer than most calls, so mappings are worth keeping. But none
// may outlive its memory, and the library sees only its *own memory* being freed: DeviceBuffers
// and relays. So only mappings of those are kept, until their owner recalls them.
#pragma once

#include <atomic>

#include "support/gpu.hpp"

namespace stretto::detail {

/// Own memory. Freeing it first recalls it.
std::shared_ptr<void> allocate_own(int device, std::size_t bytes);
/// Keeps own memory from being freed. Null if it has been.
std::shared_ptr<void> hold_own(std::uint64_t allocation);

/// While one of these exists, a GPU stream of this process may be waiting for a peer. Unmapping and
/// freeing wait for all of a device's work, so no call may then do either.
class WaitingGpuStreams {
 public:
  WaitingGpuStreams() { ++count_; }
  WaitingGpuStreams(const WaitingGpuStreams&) = delete;
  WaitingGpuStreams& operator=(const WaitingGpuStreams&) = delete;
  ~WaitingGpuStreams() { --count_; }

  static bool exist() { return count_ != 0; }

 private:
  static inline std::atomic<int> count_ = 0;
};

/// A buffer, which may lie anywhere in its allocation, as its owner describes it.
struct SharedBuffer {
  enum Sharing : std::uint8_t {
    unshared,  // only its own process and device can use it
    for_one_call,
    until_recalled,
  };

  /// It is shared only if it is own memory. `buffer` may be null.
  static SharedBuffer describe(const void* buffer, const Location& location);
  /// Shares other memory too, if its kind allows.
  void share_for_one_call(const Location& location);
  [[nodiscard]] bool is_out_of_reach() const { return address != 0 && sharing == unshared; }

  std::uintptr_t address = 0;  // 0 if there is none
  std::uint64_t allocation = 0;
  std::uint64_t offset : 56 = 0;  // into the allocation
  Sharing sharing : 8 = unshared;
  MemoryHandle handle = {};
};

/// Where a SharedBuffer comes from.
struct BufferOwner {
  std::uint64_t process;
  std::int64_t device;  // as that process numbers them
};

/// The mappings that one call is using.
class Mappings {
 public:
  /// Null if there is no buffer, or `device` cannot reach it.
  char* reach(int device, const BufferOwner& owner, const SharedBuffer& buffer);
  void clear() { held_.clear(); }

 private:
  struct Held {
    std::uint64_t process;
    std::uint64_t allocation;
    std::shared_ptr<void> memory;
  };

  std::uint64_t process_ = 0;  // this one
  std::vector<Held> held_;
};

}  // namespace stretto::detail
