// Stands in for HIP, so that the GPU module's own source runs without a card. The host faults if it
// touches "device" memory, and a stream runs nothing until it is asked about.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "support/fused_call.hpp"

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
};
enum : unsigned {
  hipEventDisableTiming,
  hipHostMallocPortable,
  hipIpcMemLazyEnablePeerAccess,
  hipMemcpyDefault,
  hipMemoryTypeDevice,
  hipStreamNonBlocking,
};

using hipDeviceptr_t = void*;
using hipStream_t = struct FakeStream*;
using hipEvent_t = struct FakeEvent*;
struct hipIpcMemHandle_t {
  std::int64_t words[8];
};
struct hipDeviceProp_t {
  const char* name;
  std::size_t totalGlobalMem;
};

const char* hipGetErrorString(hipError_t error);
hipError_t hipGetLastError();
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipDeviceGetPCIBusId(char* text, int length, int device);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags);
hipError_t hipDrvPointerGetAttributes(unsigned count, hipPointer_attribute* attributes,
                                      void** values, hipDeviceptr_t pointer);
hipError_t hipMalloc(void** memory, std::size_t bytes);
hipError_t hipFree(void* memory);
hipError_t hipHostMalloc(void** memory, std::size_t bytes, unsigned flags);
hipError_t hipHostFree(void* memory);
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

// Kernels. The grid has one thread, whose loop then covers everything.

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__
#define __global__
#define __launch_bounds__(threads)

struct dim3 {
  constexpr explicit dim3(unsigned length) : x(length) {}
  unsigned x;
};
inline constexpr dim3 threadIdx(0), blockIdx(0), blockDim(1), gridDim(1);

void hipLaunchKernelGGL(void (*kernel)(stretto::detail::FusedCall), dim3 grid, dim3 block,
                        int shared_bytes, hipStream_t stream,
                        const stretto::detail::FusedCall& call);

inline _Float16 __ushort_as_half(std::uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline std::uint16_t __half_as_ushort(_Float16 value) {
  return std::bit_cast<std::uint16_t>(value);
}
inline float __half2float(_Float16 value) { return static_cast<float>(value); }
inline _Float16 __float2half_rn(float value) { return static_cast<_Float16>(value); }
// NOLINTEND(bugprone-reserved-identifier)
