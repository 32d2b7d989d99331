#include "stretto/device.hpp"

#include "collectives/devices/loader.hpp"
#include "collectives/devices/mappings.hpp"
#include "support/raise.hpp"

namespace stretto {

std::vector<Device> devices() try {
  return detail::require_gpu().devices();
} catch (const Error& error) {
  if (error.code() == ErrorCode::invalid_argument) throw;
  return {};
}

int current_device() { return detail::require_gpu().current_device(); }

std::shared_ptr<void> detail::allocate_on_device(int device, std::size_t count,
                                                 std::size_t element_bytes) {
  if (count > PTRDIFF_MAX / element_bytes) reject("DeviceBuffer: size {} is too large", count);
  gpu_with(device);
  return count == 0 ? nullptr : allocate_own(device, count * element_bytes);
}

DeviceStream::DeviceStream(int device)
    : device_(device), stream_(detail::gpu_with(device).create_stream(device)) {}

void DeviceStream::synchronize() const { detail::require_gpu().synchronize({device_, native()}); }

}  // namespace stretto
