// Stands in for HIP, so that the GPU module's own source runs without a card. The host faults if it
// touches "device" memory, and a stream runs nothing until it is asked about or has to meet a peer.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

enum hipError_t {
  hipSuccess,
  hipErrorInvalidValue,
  hipErrorOutOfMemory,
  hipErrorNotReady,
  hipErrorPeerAccessAlreadyEnabled,
  hipErrorLaunchFailure,
};
enum hipPointer_attribute {
  HIP_POINTER_ATTRIBUTE_MEMORY_TYPE,
  HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
  HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR,
  HIP_POINTER_ATTRIBUTE_BUFFER_ID,
  HIP_POINTER_ATTRIBUTE_DEVICE_POINTER,
};
enum : unsigned {
  hipEventDisableTiming,
  hipHostMallocPortable,
  hipHostRegisterMapped,
  hipIpcMemLazyEnablePeerAccess,
  hipMemcpyDefault,
  hipMemoryTypeDevice,
  hipStreamNonBlocking,
  hipStreamWaitValueEq,
  hipStreamWaitValueGte,
};
enum hipDeviceAttribute_t { hipDeviceAttributeClockRate, hipDeviceAttributeMultiprocessorCount };
enum hipStreamCaptureStatus { hipStreamCaptureStatusNone, hipStreamCaptureStatusActive };
enum hipStreamCaptureMode { hipStreamCaptureModeThreadLocal };

using hipDeviceptr_t = void*;
using hipStream_t = struct FakeStream*;
using hipEvent_t = struct FakeEvent*;
using hipGraph_t = struct FakeGraph*;
using hipGraphExec_t = struct FakeGraph*;
struct hipFuncAttributes {};
struct hipIpcMemHandle_t {
  std::int64_t words[8];
};
struct hipDeviceProp_t {
  const char* name;
  std::size_t totalGlobalMem;
};

// Tests may link the module, to make these calls as a program would.
#pragma GCC visibility push(default)
const char* hipGetErrorString(hipError_t error);
hipError_t hipGetLastError();
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipDeviceGetPCIBusId(char* text, int length, int device);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);
/// As in CUDA, a thread may have no context, which is 0. That of a device is its index plus one.
using ThreadContext = std::intptr_t;
ThreadContext thread_context();
hipError_t set_thread_context(ThreadContext context);
#define STRETTO_CONTEXTS_HAVE_IDS
bool read_context_id(ThreadContext context, unsigned long long& id);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags);
hipError_t hipDrvPointerGetAttributes(unsigned count, hipPointer_attribute* attributes,
                                      void** values, hipDeviceptr_t pointer);
hipError_t hipMalloc(void** memory, std::size_t bytes);
hipError_t hipFree(void* memory);
hipError_t hipHostMalloc(void** memory, std::size_t bytes, unsigned flags);
hipError_t hipHostFree(void* memory);
hipError_t hipHostRegister(void* memory, std::size_t bytes, unsigned flags);
hipError_t hipHostUnregister(void* memory);
hipError_t hipHostGetDevicePointer(void** address, void* memory, unsigned flags);
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* memory);
hipError_t hipIpcOpenMemHandle(void** memory, hipIpcMemHandle_t handle, unsigned flags);
hipError_t hipIpcCloseMemHandle(void* memory);
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamQuery(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, unsigned kind,
                          hipStream_t stream);
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipStreamWaitValue32(hipStream_t stream, void* word, std::uint32_t value,
                                unsigned comparison);
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id);
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* runnable, hipGraph_t graph,
                                        unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t runnable, hipStream_t stream);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphExecDestroy(hipGraphExec_t runnable);
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device);
#pragma GCC visibility pop

// Kernels. The grid has one thread, whose loop then covers everything.

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__
#define __global__
#define __host__
#define __shared__ static thread_local
#define __launch_bounds__(...)

struct dim3 {
  constexpr explicit dim3(unsigned length) : x(length) {}
  unsigned x;
};
inline constexpr dim3 threadIdx(0), blockIdx(0), blockDim(1), gridDim(1);

/// Each word of the argument that points into device memory is changed so that the kernel can use
/// it.
void launch_on_fake(hipStream_t stream, std::vector<std::uintptr_t> argument,
                    std::function<void(const void*)> kernel);

template <class Argument>
void hipLaunchKernelGGL(void (*kernel)(Argument), dim3 /*grid*/, dim3 /*block*/,
                        int /*shared_bytes*/, hipStream_t stream, const Argument& argument) {
  std::vector<std::uintptr_t> words(sizeof argument / sizeof(std::uintptr_t) + 1);
  std::memcpy(words.data(), &argument, sizeof argument);
  launch_on_fake(stream, std::move(words),
                 [kernel](const void* changed) { kernel(*static_cast<const Argument*>(changed)); });
}

inline void __syncthreads() {}
inline int __syncthreads_and(int condition) { return condition; }
inline void __threadfence() {}
inline void __threadfence_system() {}
inline unsigned atomicAdd(unsigned* word, unsigned value) {
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long value) {
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
inline unsigned long long atomicOr(unsigned long long* word, unsigned long long value) {
  return __atomic_fetch_or(word, value, __ATOMIC_ACQ_REL);
}
inline unsigned long long atomicExch(unsigned long long* word, unsigned long long value) {
  return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);
}
template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel /*kernel*/,
                                                        int /*threads*/, int /*shared_bytes*/) {
  *blocks = 1;
  return hipSuccess;
}
/// In nanoseconds. Only a kernel that waits reads it, so it also gives up the core.
long long clock64();

#ifdef __aarch64__
using __half = __fp16;  // there GCC 12 has _Float16 only in C
#else
using __half = _Float16;
#endif
inline __half __ushort_as_half(std::uint16_t bits) { return std::bit_cast<__half>(bits); }
inline std::uint16_t __half_as_ushort(__half value) { return std::bit_cast<std::uint16_t>(value); }
inline float __half2float(__half value) { return static_cast<float>(value); }
inline __half __float2half_rn(float value) { return static_cast<__half>(value); }
// NOLINTEND(bugprone-reserved-identifier)
