// Gpu over HIP's host calls.
#include <atomic>
#include <bit>
#include <cstring>
#include <functional>
#include <string_view>
#include <thread>

#include "support/gpu.hpp"
#include "support/raise.hpp"
#include "support/system.hpp"
#include "transports/hip/calls.hpp"
#include "transports/hip/exchange.hpp"
#include "transports/hip/hip.hpp"
#include "transports/hip/program.hpp"

namespace stretto::detail {
namespace {

bool is_finished(hipError_t result) {
  if (result == hipErrorNotReady) return succeeds(result);
  check(result, "run a stream's work");
  return true;
}

/// Threads that are ranks ask the runtime the same short questions at the same moment. On its own
/// locks they would put each other to sleep, for much longer than the answers take.
class Turn {
 public:
  Turn() {
    for (unsigned tries = 0; is_taken_.test() || is_taken_.test_and_set(std::memory_order_acquire);
         ++tries) {
      tries < 2000 ? cpu_relax() : std::this_thread::yield();
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { is_taken_.clear(std::memory_order_release); }

 private:
  static inline std::atomic_flag is_taken_;
};

/// ROCm 5 ends the process if it looks for a kernel that any of the devices lacks.
bool may_look_for_kernels() {
#if defined(STRETTO_AMD_ARCHITECTURES) && HIP_VERSION_MAJOR < 6
  int count = 0;
  check(hipGetDeviceCount(&count), "start");
  for (int device = 0; device < count; ++device) {
    hipDeviceProp_t properties{};
    check(hipGetDeviceProperties(&properties, device), "describe a device");
    const std::string_view name = properties.gcnArchName;
    const std::string word = fmt::format(",{},", name.substr(0, name.find(':')));
    if (std::strstr("," STRETTO_AMD_ARCHITECTURES ",", word.c_str()) == nullptr) return false;
  }
#endif
  return true;
}

bool finds_kernels(int device) {
  const OnDevice on(device);
  const hipError_t result = find_kernels();
  // A lack of memory says nothing of the architecture, and the launch will report it.
  return succeeds(result) || result == hipErrorOutOfMemory;
}

class Hip final : public Gpu {
 public:
  std::vector<Device> devices() override {
    int count = 0;
    check(hipGetDeviceCount(&count), "start");
    std::vector<Device> all;
    for (int index = 0; index < count; ++index) {
      hipDeviceProp_t properties{};
      check(hipGetDeviceProperties(&properties, index), "describe a device");
      all.push_back({index, properties.name, properties.totalGlobalMem});
    }
    return all;
  }

  int current_device() override { return device_of_thread(); }

  std::uint64_t identity(int device) override {
    std::array<char, 32> address{};
    check(hipDeviceGetPCIBusId(address.data(), address.size(), device), "give its address");
    return std::hash<std::string_view>{}(address.data());
  }

  bool has_kernels(int device) override {
    const std::uint64_t bit = device < 64 ? std::uint64_t{1} << device : 0;
    if (((with_kernels_ | without_kernels_) & bit) != 0) return (with_kernels_ & bit) != 0;
    const bool has_them = may_look_for_kernels() && finds_kernels(device);
    (has_them ? with_kernels_ : without_kernels_) |= bit;
    return has_them;
  }

  bool is_alive(const std::shared_ptr<void>& made) override {
    const Release* release = std::get_deleter<Release>(made);
    return release == nullptr || release->context.is_alive();
  }

  Location locate(const void* pointer) noexcept override {
    std::array attributes{HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, HIP_POINTER_ATTRIBUTE_BUFFER_ID};
    unsigned type = 0;
    Location found;
    std::array<void*, attributes.size()> values{&type, &found.device, &found.base,
                                                &found.allocation};
    const Turn turn;
    const hipError_t result =
        hipDrvPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                   std::bit_cast<hipDeviceptr_t>(pointer));
#ifndef STRETTO_NVIDIA
    succeeds(result);  // ordinary memory counts as an error, which the program would meet later
#endif
    return result == hipSuccess && type == hipMemoryTypeDevice ? found : Location{};
  }

  std::shared_ptr<void> allocate(int device, std::size_t bytes) override {
    const OnDevice on(device);
    void* memory = nullptr;
    check(hipMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return owning(memory, hipFree, device);
  }

  std::shared_ptr<void> allocate_pinned(int device, std::size_t bytes) override {
    const OnDevice on(device);
    void* memory = nullptr;
    if (!succeeds(hipHostMalloc(&memory, bytes, hipHostMallocPortable))) return nullptr;
    return owning(memory, hipHostFree, device);
  }

  std::optional<MemoryHandle> share(const Location& location) override {
    const OnDevice on(location.device);
    hipIpcMemHandle_t handle{};
    if (!succeeds(hipIpcGetMemHandle(&handle, std::bit_cast<void*>(location.base))))
      return std::nullopt;
    return std::bit_cast<MemoryHandle>(handle);
  }

  std::shared_ptr<void> map(int device, const MemoryHandle& handle) override {
    const OnDevice on(device);
    void* memory = nullptr;
    if (!succeeds(hipIpcOpenMemHandle(&memory, std::bit_cast<hipIpcMemHandle_t>(handle),
                                      hipIpcMemLazyEnablePeerAccess))) {
      return nullptr;
    }
    return owning(memory, hipIpcCloseMemHandle, device);
  }

  bool connect(int device, int peer) override {
    const OnDevice on(device);
    const hipError_t result = hipDeviceEnablePeerAccess(peer, 0);
    return succeeds(result) || result == hipErrorPeerAccessAlreadyEnabled;
  }

  std::shared_ptr<void> create_stream(int device) override {
    const OnDevice on(device);
    hipStream_t stream = nullptr;
    check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking), "create a stream");
    return owning(stream, hipStreamDestroy, device);
  }

  void copy(GpuStream stream, void* to, const void* from, std::size_t bytes) override {
    const OnDevice on(stream.device);
    check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, native(stream)), "copy");
  }

  void launch(GpuStream stream, const FusedCall& call) override {
    const OnDevice on(stream.device);
    check(launch_fused(native(stream), call), "launch a kernel");
  }

  void add_exactly(GpuStream stream, const ExactCall& call) override {
    const OnDevice on(stream.device);
    check(launch_exact(native(stream), call), "launch a kernel");
  }

  void move(GpuStream stream, const Moves& moves) override {
    const OnDevice on(stream.device);
    check(launch_moves(native(stream), moves), "launch a kernel");
  }

  void synchronize(GpuStream stream) override {
    const OnDevice on(stream.device);
    check(hipStreamSynchronize(native(stream)), "run a stream's work");
  }

  // Asking first matters: processes take turns on a GPU, and even an event would cost this one a
  // turn.
  std::shared_ptr<void> mark(GpuStream stream) override {
    const OnDevice on(stream.device);
    if (const Turn turn; is_finished(hipStreamQuery(native(stream)))) return nullptr;
    std::shared_ptr<void> owned = make_event(stream.device);
    check(hipEventRecord(static_cast<hipEvent_t>(owned.get()), native(stream)), "record an event");
    return owned;
  }

  bool has_passed(void* event) override {
    return is_finished(hipEventQuery(static_cast<hipEvent_t>(event)));
  }

  enqueued::Runtime& enqueuing() override { return enqueued::hip_runtime(); }
  GpuProgram& program() override { return hip_program(); }

 private:
  // A bit for each device that has been asked.
  std::atomic<std::uint64_t> with_kernels_ = 0;
  std::atomic<std::uint64_t> without_kernels_ = 0;
};

}  // namespace
}  // namespace stretto::detail

stretto::detail::Gpu* stretto_gpu(const char* version) {
  static stretto::detail::Hip gpu;
  return std::strcmp(version, STRETTO_VERSION) == 0 ? &gpu : nullptr;
}
