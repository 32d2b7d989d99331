#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "workloads/wavefront/model/config.hpp"

namespace wavefront {

/// Regions lie 256 GiB apart, so that a stray index faults and does not land in a neighbour.
inline constexpr u32 region_shift = 38;
inline constexpr u32 max_regions = 1000;

constexpr u64 region_address(u64 index) { return (2 * index + 3) << (region_shift - 1); }

/// What the buffer descriptor for private memory points at.
inline constexpr u64 scratch_address = region_address(max_regions);
/// The high halves of flat addresses in LDS and in private memory.
inline constexpr u32 lds_aperture = 0x1'0000;
inline constexpr u32 private_aperture = 0x2'0000;

struct Region {
  u64 size = 0;
  /// Bytes from here on start as zeros.
  u64 initialised = 0;
  u64 writable_begin = 0;
  /// Where it starts in physical memory.
  u64 place = 0;
  std::array<char, 64> name = {};
};

/// The GPU's memory. Every rank holds all of it.
class Memory {
 public:
  Memory() = default;
  /// Gives each region its place, on pages of its own.
  explicit Memory(std::vector<Region> regions);

  [[nodiscard]] const std::vector<Region>& regions() const { return regions_; }
  [[nodiscard]] u64 size() const { return size_; }
  [[nodiscard]] std::byte* at(u64 place) const { return bytes_.get() + place; }
  [[nodiscard]] std::span<std::byte> bytes_of(std::size_t region) const {
    return {at(regions_[region].place), regions_[region].size};
  }

  /// The physical place of an access, or a Fault that says where the access went.
  [[nodiscard]] u64 translate(u64 address, u32 bytes, bool writes) const {
    const u64 index = (address >> region_shift) - 1;
    if (index < regions_.size()) [[likely]] {
      const Region& region = regions_[index];
      const u64 offset = address - region_address(index);
      if (offset < region.size && offset + bytes <= region.size &&
          (!writes || offset >= region.writable_begin)) [[likely]] {
        return region.place + offset;
      }
    }
    fault(address, bytes, writes);
  }

  /// The compiler widens scalar loads, to a whole dword and from three dwords to four.
  [[nodiscard]] u64 translate_scalar(u64 address, u32 bytes) const {
    return translate(address, bytes == 16 ? 12 : bytes - 3, false);
  }

 private:
  [[noreturn]] void fault(u64 address, u32 bytes, bool writes) const;

  std::vector<Region> regions_;
  u64 size_ = 0;
  std::unique_ptr<std::byte, void (*)(void*)> bytes_ = {nullptr, std::free};
};

}  // namespace wavefront
