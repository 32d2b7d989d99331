// enqueued::Runtime over HIP's host calls.
#include <bit>

#include "transports/hip/calls.hpp"
#include "transports/hip/exchange.hpp"

namespace stretto::detail::enqueued {
namespace {

class HipRuntime final : public Runtime {
 public:
  Card prepare(int device) override {
    const OnDevice on(device);
    check(load_kernels(), "load the enqueued form's kernels");
    Card card{};
    card.can_start_early = kernels_can_start_early();
    check(
        hipDeviceGetAttribute(&card.multiprocessors, hipDeviceAttributeMultiprocessorCount, device),
        "describe a device");
    check(hipDeviceGetAttribute(&card.cycles_per_millisecond, hipDeviceAttributeClockRate, device),
          "describe a device");
    return card;
  }

  std::shared_ptr<void> expose(int device, void* memory, std::size_t bytes) override {
    const OnDevice on(device);
    check(hipHostRegister(memory, bytes, hipHostRegisterMapped), "pin memory");
    const std::shared_ptr<void> pinning = owning(memory, hipHostUnregister, device);
    void* address = nullptr;
    check(hipHostGetDevicePointer(&address, memory, 0), "map pinned memory");
    return {pinning, address};
  }

  bool can_reach(int device, const void* pointer) override {
    const OnDevice on(device);
    hipPointer_attribute attribute = HIP_POINTER_ATTRIBUTE_DEVICE_POINTER;
    void* address = nullptr;
    void* place = &address;
    return succeeds(hipDrvPointerGetAttributes(1, &attribute, &place,
                                               std::bit_cast<hipDeviceptr_t>(pointer))) &&
           address == pointer;
  }

  std::uint64_t capture_of(GpuStream stream) override {
    const OnDevice on(stream.device);
    hipStreamCaptureStatus status{};
    unsigned long long id = 0;
    check(hipStreamGetCaptureInfo(native(stream), &status, &id), "describe a stream");
    return status == hipStreamCaptureStatusNone ? 0 : id + 1;
  }

  void launch(GpuStream stream, const Round& round, int most_blocks) override {
    const OnDevice on(stream.device);
    check(launch_round(native(stream), round, most_blocks), "launch a kernel");
  }

  void await_zero(GpuStream stream, std::uint32_t* word) override {
    await(stream, word, 0, hipStreamWaitValueEq);
  }

  void await_count(GpuStream stream, std::uint32_t* word, std::uint32_t value) override {
    await(stream, word, value, hipStreamWaitValueGte);
  }

  std::shared_ptr<void> create_event(int device) override {
    const OnDevice on(device);
    return make_event(device);
  }

  void record(GpuStream stream, void* event) override {
    const OnDevice on(stream.device);
    check(hipEventRecord(static_cast<hipEvent_t>(event), native(stream)), "record an event");
  }

  void follow(GpuStream stream, void* event) override {
    const OnDevice on(stream.device);
    check(hipStreamWaitEvent(native(stream), static_cast<hipEvent_t>(event), 0),
          "make a stream wait for another");
  }

 private:
  static void await(GpuStream stream, std::uint32_t* word, std::uint32_t value,
                    unsigned comparison) {
    const OnDevice on(stream.device);
    check(hipStreamWaitValue32(native(stream), word, value, comparison),
          "make a stream wait for a flag");
  }
};

}  // namespace

Runtime& hip_runtime() {
  static HipRuntime runtime;
  return runtime;
}

}  // namespace stretto::detail::enqueued
