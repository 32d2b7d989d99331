// The HIP runtime, whoever makes the card.
#pragma once

#ifdef STRETTO_NVIDIA
#include "transports/hip/nvidia.hpp"
#elif defined(__HIP__)
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <hip/hip_runtime_api.h>
#endif

#include "support/fused_call.hpp"

namespace stretto::detail {

/// In kernels.cpp, the one file that needs the vendor's compiler.
hipError_t launch_fused(hipStream_t stream, const FusedCall& call);

}  // namespace stretto::detail
