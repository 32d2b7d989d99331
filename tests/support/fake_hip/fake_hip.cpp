#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "hip/hip_runtime_api.h"
#include "stretto/codes.h"
#include "support/float_mode.hpp"
#include "tests/support/fake_hip/controls.hpp"
#include "tests/support/fake_hip/streams.hpp"

extern "C" STRETTO_EXPORT FakeGpu fake_gpu;

namespace {

constexpr int devices = 2;
constexpr std::size_t device_bytes = std::size_t{8} << 30;

/// Mapped twice: first without access, where programs point, and straight after that for real.
struct Allocation {
  std::size_t span;
  int file;
  int device;
  std::uint64_t id;
  bool is_shareable;
};

std::mutex mutex;
auto& allocations = *new std::map<char*, Allocation, std::greater<>>;
std::uint64_t last_id = 0;
auto& pinned = *new std::map<void*, std::size_t>;
thread_local int current_device = 0;
thread_local bool has_context = false;
thread_local hipError_t last_error = hipSuccess;

std::pair<char*, Allocation> find(const void* pointer) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  const std::scoped_lock lock(mutex);
  const auto found = allocations.lower_bound(address);
  if (found == allocations.end() || address >= found->first + found->second.span) return {};
  return *found;
}

char* real(const void* pointer) {
  return static_cast<char*>(const_cast<void*>(pointer)) + find(pointer).second.span;
}

hipError_t map(void** memory, int file, std::size_t span, int device) {
  char* base =
      static_cast<char*>(mmap(nullptr, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (base == MAP_FAILED || mmap(base + span, span, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                                 file, 0) == MAP_FAILED) {
    return hipErrorOutOfMemory;
  }
  const std::scoped_lock lock(mutex);
  allocations[base] = {span, file, device, ++last_id, fake_gpu.makes_shareable};
  *memory = base;
  return hipSuccess;
}

hipError_t unmap(void* memory) {
  const std::scoped_lock lock(mutex);
  if (!allocations.contains(static_cast<char*>(memory))) std::abort();
  const Allocation allocation = allocations.extract(static_cast<char*>(memory)).mapped();
  return munmap(memory, 2 * allocation.span) == 0 && close(allocation.file) == 0
             ? hipSuccess
             : hipErrorInvalidValue;
}

void reset() {
  ++resets;
  while (!allocations.empty()) unmap(allocations.begin()->first);
  for (const auto& [memory, bytes] : std::exchange(pinned, {})) mprotect(memory, bytes, PROT_NONE);
}

}  // namespace

FakeGpu fake_gpu{.allocate =
                     [](std::size_t bytes) {
                       void* memory = nullptr;
                       return hipMalloc(&memory, bytes) == hipSuccess ? memory : nullptr;
                     },
                 .choose_device = [](int device) { static_cast<void>(hipSetDevice(device)); },
                 .reset = reset,
                 .chosen_device = [] { return has_context ? current_device : -1; }};

const char* hipGetErrorString(hipError_t error) {
  return error == hipErrorOutOfMemory ? "out of memory" : "a fault on the fake card";
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipGetDeviceCount(int* count) {
  *count = devices;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int /*device*/) {
  *properties = {"fake", fake_gpu.stated_bytes};
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* text, int length, int device) {
  std::snprintf(text, length, "%d", device);
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) { return set_thread_context(device + 1); }

ThreadContext thread_context() { return has_context ? current_device + 1 : 0; }

// Like CUDA's runtime, it goes on reporting the last device.
hipError_t set_thread_context(ThreadContext context) {
  has_context = context != 0;
  if (has_context) current_device = static_cast<int>(context) - 1;
  return hipSuccess;
}

bool read_context_id(ThreadContext context, unsigned long long& id) {
  id = context + std::intptr_t{devices} * resets;
  return true;
}

hipError_t hipDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) {
  return fake_gpu.has_peer_access ? hipErrorPeerAccessAlreadyEnabled : hipErrorInvalidValue;
}

hipError_t hipDrvPointerGetAttributes(unsigned count, hipPointer_attribute* attributes,
                                      void** values, hipDeviceptr_t pointer) {
  const auto [base, allocation] = find(pointer);
  if (base == nullptr) return hipErrorInvalidValue;
  for (unsigned i = 0; i < count; ++i) {
    const auto give = [&](auto value) { std::memcpy(values[i], &value, sizeof value); };
    if (attributes[i] == HIP_POINTER_ATTRIBUTE_MEMORY_TYPE) give(hipMemoryTypeDevice);
    if (attributes[i] == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL) give(allocation.device);
    if (attributes[i] == HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR) give(base);
    if (attributes[i] == HIP_POINTER_ATTRIBUTE_BUFFER_ID) give(allocation.id);
    if (attributes[i] == HIP_POINTER_ATTRIBUTE_DEVICE_POINTER) give(pointer);
  }
  return hipSuccess;
}

hipError_t hipMalloc(void** memory, std::size_t bytes) {
  if (bytes > device_bytes) return hipErrorOutOfMemory;
  if (fake_gpu.stalls_allocating) ++fake_gpu.stalled;
  while (fake_gpu.stalls_allocating) usleep(1000);
  const std::size_t span = (bytes + 4095) / 4096 * 4096;
  const int file = memfd_create("fake-gpu", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, static_cast<off_t>(span)) != 0) return hipErrorOutOfMemory;
  ++fake_gpu.allocations;
  return map(memory, file, span, current_device);
}

hipError_t hipFree(void* memory) {
  while (fake_gpu.frees_wait && unfinished_work != 0) usleep(1000);
  --fake_gpu.allocations;
  return unmap(memory);
}

hipError_t hipHostMalloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  if (!fake_gpu.can_pin) return hipErrorOutOfMemory;
  fake_gpu.pinned_bytes += bytes;
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*memory == MAP_FAILED) return hipErrorOutOfMemory;
  const std::scoped_lock lock(mutex);
  pinned[*memory] = bytes;
  return hipSuccess;
}

hipError_t hipHostFree(void* memory) {
  const std::scoped_lock lock(mutex);
  if (!pinned.contains(memory)) std::abort();
  return munmap(memory, pinned.extract(memory).mapped()) == 0 ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipHostRegister(void* /*memory*/, std::size_t /*bytes*/, unsigned /*flags*/) {
  return fake_gpu.can_pin ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipHostUnregister(void* /*memory*/) { return hipSuccess; }

hipError_t hipHostGetDevicePointer(void** address, void* memory, unsigned /*flags*/) {
  *address = memory;
  return hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* memory) {
  const auto [base, allocation] = find(memory);
  if (base != memory || !fake_gpu.can_share || !allocation.is_shareable)
    return hipErrorInvalidValue;
  *handle = {
      {getpid(), allocation.file, static_cast<std::int64_t>(allocation.span), allocation.device}};
  return hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void** memory, hipIpcMemHandle_t handle, unsigned /*flags*/) {
  const auto device = static_cast<int>(handle.words[3]);
  if (handle.words[0] == getpid() || (device != current_device && !fake_gpu.has_peer_access))
    return hipErrorInvalidValue;
  const std::string path = std::string("/proc/") + std::to_string(handle.words[0]) + "/fd/" +
                           std::to_string(handle.words[1]);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return hipErrorInvalidValue;
  ++fake_gpu.mappings;
  fake_gpu.mapped_bytes += handle.words[2];
  return map(memory, file, handle.words[2], device);
}

hipError_t hipIpcCloseMemHandle(void* memory) {
  while (fake_gpu.stalls_unmapping) usleep(1000);
  --fake_gpu.mappings;
  fake_gpu.mapped_bytes -= find(memory).second.span;
  return unmap(memory);
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, unsigned /*kind*/,
                          hipStream_t stream) {
  if (fake_gpu.is_broken) return hipErrorLaunchFailure;
  if ((real(to) == to) != (real(from) == from)) fake_gpu.host_bytes += bytes;
  enqueue(stream, [to = real(to), from = real(from), bytes] { std::memcpy(to, from, bytes); });
  return hipSuccess;
}

void launch_on_fake(hipStream_t stream, std::vector<std::uintptr_t> argument,
                    std::function<void(const void*)> kernel) {
  if (fake_gpu.is_broken || !fake_gpu.has_kernels) {
    last_error = hipErrorLaunchFailure;
    return;
  }
  ++fake_gpu.launches;
  for (std::uintptr_t& word : argument) {
    word = std::bit_cast<std::uintptr_t>(real(std::bit_cast<const void*>(word)));
  }
  enqueue(stream, [argument = std::move(argument), kernel = std::move(kernel)] {
    const stretto::detail::DefaultFloatMode as_on_a_card;
    kernel(argument.data());
  });
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return fake_gpu.has_kernels ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int /*device*/) {
  *value = attribute == hipDeviceAttributeClockRate ? 1000000 : 4;
  return hipSuccess;
}
