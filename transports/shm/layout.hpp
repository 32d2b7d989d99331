// How an island's addresses are spread over files, within the limits that batch systems set.
//
// The control block comes first, and then each rank's heap. With no limits one sparse file holds
// them all. `ulimit -f` cuts that into several, and it and `ulimit -v` shrink the heaps.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "support/raise.hpp"
#include "transports/shared/control.hpp"
#include "transports/shm/heap.hpp"

namespace stretto::detail {

/// The tightest among an island's ranks, in bytes.
struct Limits {
  std::uint64_t file = UINT64_MAX;
  std::uint64_t addresses = UINT64_MAX;
  std::uint64_t descriptors = UINT64_MAX;
};

class Layout {
 public:
  /// The transport's own memory needs this much of each heap.
  static constexpr unsigned least_heap_bits = 24;
  static constexpr std::size_t most_files = 64;

  /// Throws if the limits leave too little.
  Layout(std::size_t ranks, const Limits& limits)
      : ranks_(ranks), file_bytes_(std::bit_floor(std::min(limits.file, std::uint64_t{1} << 62))) {
    // Most descriptors and addresses are left to the program. Only extents in use are mapped, so
    // the least heap is tried whatever the limit on addresses.
    const std::size_t usual_files = std::clamp<std::size_t>(limits.descriptors / 16, 1, 8);
    while (heap_bits_ > least_heap_bits &&
           (files() > usual_files || bytes() > limits.addresses / 4)) {
      --heap_bits_;
    }
    if (file_bytes_ < mib || files() > most_files) {
      raise(ErrorCode::unavailable,
            "{} ranks on a host need `ulimit -f` to allow files of {} MiB, but it allows {} KiB",
            ranks, divide_up(std::bit_ceil(divide_up(bytes(), most_files)), mib),
            limits.file / kib);
    }
  }

  [[nodiscard]] unsigned heap_bits() const { return heap_bits_; }
  [[nodiscard]] std::uint64_t heap_bytes() const { return std::uint64_t{1} << heap_bits_; }
  [[nodiscard]] Address heap_of(std::size_t index) const {
    return round_up(Control::bytes_for(ranks_), heap_bytes()) + index * heap_bytes();
  }
  [[nodiscard]] std::uint64_t bytes() const { return heap_of(ranks_); }
  [[nodiscard]] std::uint64_t file_bytes() const { return std::min(file_bytes_, bytes()); }
  [[nodiscard]] std::size_t files() const {
    return divide_up(bytes(), std::max<std::uint64_t>(file_bytes_, 1));
  }

  /// Calls `visit(file, offset in it, bytes, offset in the range)` for each file's part of a range.
  template <class Visitor>
  void for_each_part(Address address, std::size_t length, Visitor visit) const {
    for (std::size_t done = 0; done < length;) {
      const std::uint64_t offset = (address + done) % file_bytes_;
      const std::size_t part = std::min(length - done, file_bytes_ - offset);
      visit((address + done) / file_bytes_, offset, part, done);
      done += part;
    }
  }

 private:
  std::size_t ranks_;
  std::uint64_t file_bytes_;
  unsigned heap_bits_ = most_heap_bits;
};

}  // namespace stretto::detail
