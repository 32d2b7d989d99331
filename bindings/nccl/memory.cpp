// Any device memory serves Stretto equally well, so there is nothing special to allocate or to
// register.
#include <mutex>
#include <unordered_map>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/handles.hpp"
#include "stretto/device.hpp"

using namespace stretto::nccl;

namespace {

struct DeviceAllocations {
  static DeviceAllocations& instance() {
    static auto* all = new DeviceAllocations;  // programs free in their static destructors
    return *all;
  }

  std::mutex mutex;
  std::unordered_map<void*, stretto::DeviceBuffer<std::byte>> buffers;
};

}  // namespace

ncclResult_t ncclMemAlloc(void** memory, std::size_t bytes) {
  return result_of(__func__, [&] {
    required(memory, "the place for the address") = nullptr;
    if (bytes == 0) return;
    stretto::DeviceBuffer<std::byte> buffer(bytes, stretto::current_device());
    void* address = buffer.data();
    DeviceAllocations& all = DeviceAllocations::instance();
    const std::scoped_lock lock(all.mutex);
    all.buffers.emplace(address, std::move(buffer));
    *memory = address;
  });
}

ncclResult_t ncclMemFree(void* memory) {
  return result_of(__func__, [&] {
    if (memory == nullptr) return;
    DeviceAllocations& all = DeviceAllocations::instance();
    std::unique_lock lock(all.mutex);
    const auto buffer = all.buffers.extract(memory);
    lock.unlock();  // freeing waits for the device, which may be waiting for another thread
    if (buffer.empty()) reject("the memory is not from ncclMemAlloc");
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* memory, std::size_t /*bytes*/, void** handle) {
  return result_of(__func__, [&] {
    rank_of(comm);
    required(handle, "the place for the handle") = memory;
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* /*handle*/) {
  return result_of(__func__, [&] { rank_of(comm); });
}
