#include "collectives/devices/mappings.hpp"

#include <bit>
#include <utility>

#include "collectives/devices/loader.hpp"

namespace stretto::detail {

SharedBuffer Exports::describe(const void* buffer, const Location& location, bool needs_handle) {
  if (buffer == nullptr) return {};
  SharedBuffer shared{reinterpret_cast<std::uintptr_t>(buffer), location.base, location.allocation};
  if (!needs_handle) return shared;
  auto known = by_allocation_.find(location.allocation);
  if (known == by_allocation_.end()) {
    Gpu& gpu = require_gpu();
    generation_ += std::erase_if(by_allocation_, [&](const auto& entry) {
      return gpu.locate(std::bit_cast<void*>(entry.second.base)).allocation != entry.first;
    });
    known = by_allocation_.emplace(location.allocation, Export{location.base, gpu.share(location)})
                .first;
  }
  shared.has_handle = known->second.handle.has_value() ? 1 : 0;
  shared.handle = known->second.handle.value_or(MemoryHandle{});
  return shared;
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
