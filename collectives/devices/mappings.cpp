#include "collectives/devices/mappings.hpp"

#include <bit>
#include <utility>

#include "collectives/devices/loader.hpp"

namespace stretto::detail {

SharedBuffer Exports::describe(const void* buffer, const Location& location) {
  if (buffer == nullptr) return {};
  Gpu& gpu = require_gpu();
  const bool is_new = !by_allocation_.contains(location.allocation);
  constexpr unsigned uses_between_sweeps = 256;
  if (is_new || ++uses_ % uses_between_sweeps == 0) {
    generation_ += std::erase_if(by_allocation_, [&](const auto& entry) {
      return gpu.locate(std::bit_cast<void*>(entry.second.base)).allocation != entry.first;
    });
  }
  if (is_new) by_allocation_[location.allocation] = {location.base, gpu.share(location)};
  const std::optional<MemoryHandle>& handle = by_allocation_.at(location.allocation).handle;
  return {reinterpret_cast<std::uintptr_t>(buffer), location.base, location.allocation,
          handle ? 1U : 0U, handle.value_or(MemoryHandle{})};
}

char* Imports::reach(int device, const SharedBuffer& buffer, std::uint64_t generation) {
  if (std::exchange(generation_, generation) != generation) mappings_.clear();
  if (buffer.has_handle == 0) return nullptr;
  const auto [known, is_new] = mappings_.try_emplace({device, buffer.allocation});
  if (is_new) known->second = require_gpu().map(device, buffer.handle);
  if (known->second == nullptr) return nullptr;
  return static_cast<char*>(known->second.get()) + (buffer.address - buffer.base);
}

}  // namespace stretto::detail
