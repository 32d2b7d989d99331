#include "workloads/wavefront/model/memory.hpp"

#include <fmt/format.h>

namespace wavefront {

Memory::Memory(std::vector<Region> regions) : regions_(std::move(regions)) {
  for (Region& region : regions_) {
    region.place = size_;
    size_ += round_up(region.size, page_bytes);
  }
  // The last line is for widened scalar loads. Pages that no kernel touches cost nothing.
  bytes_.reset(static_cast<std::byte*>(std::calloc(size_ + line_bytes, 1)));
  if (!bytes_) {
    throw std::runtime_error(fmt::format("cannot allocate {} bytes of GPU memory", size_));
  }
}

void Memory::fault(u64 address, u32 bytes, bool writes) const {
  const char* const verb = writes ? "write" : "read";
  const u64 index = (address >> region_shift) - 1;
  if (index >= regions_.size()) {
    throw Fault(fmt::format("{} out of bounds: address {:#x} is in no buffer", verb, address));
  }
  const Region& region = regions_[index];
  const u64 offset = address - region_address(index);
  const bool is_inside = offset < region.size && offset + bytes <= region.size;
  throw Fault(fmt::format("{} {} at offset {} of {}, which has {} bytes", verb,
                          is_inside ? "to read-only memory" : "out of bounds",
                          static_cast<i64>(offset), region.name.data(), region.size));
}

}  // namespace wavefront
