#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/system.hpp"

namespace stretto::detail {

/// A place in shared memory, with the same meaning on every rank of an island. 0 is no place.
using Address = std::uint64_t;

/// A piece of shared memory, as peers name it and as this rank reaches it.
struct SharedRange {
  Address address = 0;
  std::byte* data = nullptr;

  explicit operator bool() const { return address != 0; }
};

/// The kernel puts a page on the NUMA node of the first thread to touch it. This touches each page
/// of a range that is still zero, and that nobody else uses yet.
inline void claim_pages(void* memory, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += page_bytes())
    *offset_by(memory, offset) = {};
}

/// All that differs between threads and processes: how an *island*, the ranks that can share
/// memory, comes to do so. Any thread may call it.
class SharedMemory {
 public:
  SharedMemory() = default;
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  virtual ~SharedMemory() = default;

  /// For each rank, the lowest rank that it shares memory with.
  [[nodiscard]] virtual const std::vector<int>& islands() const = 0;
  /// Control::bytes_for(ranks in this island) of memory that starts zeroed.
  [[nodiscard]] virtual std::byte* control() const = 0;

  /// Zeroed and page-aligned. Throws if there is no room.
  virtual SharedRange allocate(std::size_t bytes) = 0;
  /// The same for a user's buffer, which must leave room for the transport. Nothing if it would
  /// not.
  virtual SharedRange allocate_spare(std::size_t bytes) = 0;
  /// For the rank that allocated it.
  virtual void release(Address address, std::size_t bytes) noexcept = 0;
  /// For any rank: gives the pages back to the system, and leaves zeros.
  virtual void discard(Address address, std::size_t bytes) noexcept = 0;
  /// 0 unless peers can reach all of this range.
  [[nodiscard]] virtual Address locate(const void* memory, std::size_t bytes) const = 0;
  /// Throws if the range, which may come from a peer, is not in shared memory.
  virtual std::byte* map(Address address, std::size_t bytes) = 0;

  /// Whether peers reach all of this rank's memory, so that a failing call must wait them out.
  [[nodiscard]] virtual bool exposes_everything() const = 0;
  /// `index` counts the ranks of this island.
  [[nodiscard]] virtual bool is_alive(int index) const = 0;
  /// A stopped peer may still write to what it was given, so released memory is never used again.
  virtual void stop_reuse() = 0;
};

}  // namespace stretto::detail
