// How one rank's kernel comes to reach another's buffer. Sharing and mapping an allocation take
// far longer than most calls, so both ends remember what they have done.
#pragma once

#include <map>
#include <unordered_map>

#include "support/gpu.hpp"

namespace stretto::detail {

/// A buffer, which may lie anywhere in its allocation, as its owner describes it.
struct SharedBuffer {
  std::uintptr_t address = 0;  // 0 if there is none
  std::uintptr_t base = 0;
  std::uint64_t allocation = 0;
  std::uint64_t has_handle = 0;
  MemoryHandle handle = {};
};

class Exports {
 public:
  SharedBuffer describe(const void* buffer, const Location& location);
  /// Grows when an allocation turns out to have been freed. Peers must then let go of what they
  /// have mapped, since a mapping keeps the memory.
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

 private:
  struct Export {
    std::uintptr_t base;
    std::optional<MemoryHandle> handle;
  };

  std::unordered_map<std::uint64_t, Export> by_allocation_;
  std::uint64_t generation_ = 0;
  unsigned uses_ = 0;
};

/// The allocations of one other process.
class Imports {
 public:
  /// Null if `device` cannot reach it.
  char* reach(int device, const SharedBuffer& buffer, std::uint64_t generation);

 private:
  std::map<std::pair<int, std::uint64_t>, std::shared_ptr<void>> mappings_;
  std::uint64_t generation_ = 0;
};

}  // namespace stretto::detail
