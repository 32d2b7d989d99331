// From Hopper on, NVIDIA's GPUs can start a kernel while the one before it in the stream is still
// ending, which hides part of a launch. The kernel must then wait for that one itself.
#pragma once

#include "support/hip.hpp"
#include "transports/hip/arithmetic.hpp"

namespace stretto::detail {

/// Before the kernel touches memory. It does nothing after an ordinary launch.
STRETTO_ON_GPU void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#if defined(__CUDACC__) && CUDA_VERSION >= 12000
#define STRETTO_HAS_EARLY_STARTS

/// On the current device, which may be running code that was built for an older one.
inline bool can_start_early(const void* kernel) {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

template <class Argument>
hipError_t launch_early(void (*kernel)(Argument), dim3 grid, dim3 block, hipStream_t stream,
                        const Argument& argument) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid, block, 0, stream, &early, 1};
  return cudaLaunchKernelEx(&config, kernel, argument);
}

#else

inline bool can_start_early(const void* /*kernel*/) { return false; }

#endif

}  // namespace stretto::detail
