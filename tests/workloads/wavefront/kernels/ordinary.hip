#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

extern "C" __global__ void votes(const int* in, long long* out) {
  const int i = threadIdx.x, value = in[i];
  long long* const own = out + 12 * i;
  own[0] = __shfl(value, 5);
  own[1] = __shfl(value, 3, 8);
  own[2] = __shfl_up(value, 3, 16);
  own[3] = __shfl_down(value, 5, 32);
  own[4] = __shfl_xor(value, 9);
  own[5] = __lane_id();
  own[6] = __ballot(value & 1);
  if (i % 3 == 0) {
    own[7] = __ballot(1);
    own[8] = __any(i == 3) + 2 * __any(i == 4) + 4 * __all(i % 3 == 0) + 8 * __all(i < 100);
    own[9] = __popcll(__ballot(1) & __lanemask_lt());
  }
  own[10] = __clzll(value) + __sad(value, 5, 0);
  own[11] = __byte_perm(value, 0x44332211, 0x7140) + __ffs(value) + __mul24(value & 0xFFF, -3) + __brev(value);
}

namespace sums {
template <class T>
__global__ void dot(const T* a, const T* b, T* total, int n) {
  extern __shared__ __align__(8) char bytes[];
  __shared__ T first;
  T* const partial = reinterpret_cast<T*>(bytes);
  if (threadIdx.x == 0) first = 0;
  T sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += a[i] * b[i];
  partial[threadIdx.x] = sum;
  __syncthreads();
  sum = partial[blockDim.x - 1 - threadIdx.x];
  for (int distance = warpSize / 2; distance > 0; distance /= 2) sum += __shfl_down(sum, distance);
  if (threadIdx.x % warpSize == 0) atomicAdd(&first, sum);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, first);
}
template __global__ void dot(const float*, const float*, float*, int);
template __global__ void dot(const double*, const double*, double*, int);
}  // namespace sums

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ int (*functions[])(int) = {fibonacci, twice};
__constant__ float weights[3] = {0.5f, 1.5f, 2.5f};
__device__ unsigned wrapping;

__global__ void calls(float* out) {
  const int i = threadIdx.x;
  const __half2 pair = __hmul2(__floats2half2_rn(i, 2), __floats2half2_rn(0.5f, i));
  out[4 * i] = functions[i % 2](i % 11);
  out[4 * i + 1] = weights[i % 3] * expf(-i) / 3;
  out[4 * i + 2] = __low2float(pair) + __high2float(pair);
  out[4 * i + 3] = atomicInc(&wrapping, 9);
}

__global__ void print(int n) { printf("%d", n); }
__global__ void overloaded(int* out) { *out = 1; }
__global__ void overloaded(float* out) { *out = 1; }
