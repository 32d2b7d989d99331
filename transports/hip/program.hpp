#pragma once

#include "support/hip.hpp"

namespace stretto::detail {

class GpuProgram;
GpuProgram& hip_program();

/// In layer_kernel.cpp.
hipError_t launch_layer_kernel(hipStream_t stream, float* values, unsigned count);

}  // namespace stretto::detail
