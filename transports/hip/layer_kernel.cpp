#include "transports/hip/program.hpp"

namespace stretto::detail {
namespace {

__global__ void layer(float* values) { values[threadIdx.x] = values[threadIdx.x] * 0.25F + 1; }

}  // namespace

hipError_t launch_layer_kernel(hipStream_t stream, float* values, unsigned count) {
  hipLaunchKernelGGL(layer, dim3(1), dim3(count), 0, stream, values);
  return hipGetLastError();
}

}  // namespace stretto::detail
