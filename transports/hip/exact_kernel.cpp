// Sums terms exactly on a GPU.
//
// Each thread keeps its sum in three doubles: what rounding loses in one is added to the next. What
// the last loses, and any term near the ends of the range, goes to the block's integer digits. That
// is rare, so the kernel runs at the speed of memory.
#include <algorithm>
#include <cfloat>
#include <type_traits>

#include "support/exact_terms.hpp"
#include "transports/hip/arithmetic.hpp"

namespace stretto::detail {
namespace {

constexpr unsigned threads_per_exact_block = 256;
constexpr int levels = 3;

/// A sink for digits that many threads share.
struct SharedDigits {
  STRETTO_ON_GPU void note(unsigned long long seen) const {
    if ((shared.flags & seen) != seen) atomicOr(&shared.flags, seen);
  }

  STRETTO_ON_GPU void add(std::int64_t value, int position) const {
    constexpr int width = GpuDigits::bits_each;
    unsigned long long* digit = &shared.digits[position / width];
    const int shift = position % width;
    const std::int64_t upper = value >> (width - shift);
    constexpr unsigned long long mask = (1ULL << width) - 1;
    atomicAdd(digit, (static_cast<unsigned long long>(value) << shift) & mask);
    atomicAdd(digit + 1, static_cast<unsigned long long>(upper) & mask);
    atomicAdd(digit + 2, static_cast<unsigned long long>(upper >> width));
  }

  GpuDigits& shared;
};

// Out of line, to keep the loop short.
__device__ __attribute__((noinline)) void spill(GpuDigits& digits, double term) {
  SharedDigits sink{digits};
  add_term(sink, term);
}

__device__ __attribute__((noinline)) void spill(GpuDigits& digits, double x, double y) {
  SharedDigits sink{digits};
  add_product(sink, x, y);
}

/// Below this, no sum of a kernel's terms overflows.
constexpr double largest_term = 0x1p960;

struct Expansion {
  /// Knuth's two-sum, at each level from the one given.
  template <int Level>
  STRETTO_ON_GPU void add(double term, GpuDigits& digits) {
    if constexpr (Level == levels) {
      spill(digits, term);
    } else {
      const double sum = parts[Level] + term;
      const double taken = sum - parts[Level];
      const double lost = (parts[Level] - (sum - taken)) + (term - taken);
      parts[Level] = sum;
      if (lost != 0) add<Level + 1>(lost, digits);
    }
  }

  STRETTO_ON_GPU void add_checked(double term, GpuDigits& digits) {
    if (fabs(term) < largest_term) {
      note(term);
      add<0>(term, digits);
    } else {
      spill(digits, term);
    }
  }

  STRETTO_ON_GPU void add_checked(float x, float y, GpuDigits& digits) {
    add_checked(static_cast<double>(x) * y, digits);
  }

  STRETTO_ON_GPU void add_checked(double x, double y, GpuDigits& digits) {
    const double product = x * y;
    const bool has_exact_error = fabs(product) >= 0x1p-968 || x == 0 || y == 0;
    if (has_exact_error && fabs(product) < largest_term) {
      note(product);
      add<0>(product, digits);
      add<1>(fma(x, y, -product), digits);
    } else {
      spill(digits, x, y);
    }
  }

  STRETTO_ON_GPU void note(double term) {
    flags |= same_bits<std::int64_t>(term) == INT64_MIN ? has_minus_zero : has_ordinary_term;
  }

  double parts[levels];
  unsigned flags;
};

template <class T, std::size_t Bytes>
struct alignas(Bytes) Pack {
  static constexpr std::size_t count = Bytes / sizeof(T);
  T terms[count];
};

/// Adds floats as one term if their sum in a double is exact, which costs a third as much as adding
/// each. It is if their exponents lie close enough together.
template <std::size_t Packs, std::size_t PackBytes>
STRETTO_ON_GPU bool add_as_one(const Pack<float, PackBytes> (&packs)[Packs], Expansion& sum,
                               GpuDigits& digits) {
  constexpr int carry_bits = 4;
  static_assert(Packs * Pack<float, PackBytes>::count <= 1 << carry_bits);
  double total = -0.0;
  // Without its sign, a float's bits begin with its exponent. Less 1, a zero's are the largest.
  unsigned largest = 0;
  unsigned below_smallest = ~0U;
#pragma unroll
  for (const auto& pack : packs) {
#pragma unroll
    for (const float term : pack.terms) {
      const unsigned magnitude = same_bits<unsigned>(term) << 1U;
      largest = magnitude > largest ? magnitude : largest;
      below_smallest = magnitude - 1 < below_smallest ? magnitude - 1 : below_smallest;
      total += term;
    }
  }
  const auto top = static_cast<int>(largest >> 24U);
  const auto bottom = static_cast<int>(below_smallest >> 24U);
  if (top == 0xff || top - bottom > DBL_MANT_DIG - FLT_MANT_DIG - carry_bits) return false;
  sum.add_checked(total, digits);
  return true;
}

/// Adds this thread's share of the packs of terms from `first` up to `end`.
template <class T, bool AreProducts, std::size_t PackBytes>
STRETTO_ON_GPU void add_packs(const ExactCall& call, std::size_t first, std::size_t end,
                              Expansion& sum, GpuDigits& digits) {
  using Loaded = Pack<T, PackBytes>;
  // Loads that are in flight together. One at a time would leave the memory idle.
  constexpr std::size_t batch = PackBytes == sizeof(T) || AreProducts ? 2 : 4;
  const auto* x = reinterpret_cast<const Loaded*>(static_cast<const T*>(call.x) + first);
  const auto* y =
      AreProducts ? reinterpret_cast<const Loaded*>(static_cast<const T*>(call.y) + first) : x;
  const std::size_t packs = (end - first) / Loaded::count;
  const std::size_t stride = static_cast<std::size_t>(gridDim.x) * blockDim.x;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < packs; i += batch * stride) {
    Loaded xs[batch]{};
    Loaded ys[batch]{};
#pragma unroll
    for (std::size_t j = 0; j < batch; ++j) {
      if (i + j * stride >= packs) continue;
      xs[j] = x[i + j * stride];
      if constexpr (AreProducts) ys[j] = y[i + j * stride];
    }
    if constexpr (std::is_same_v<T, float> && !AreProducts) {
      if (i + (batch - 1) * stride < packs && add_as_one(xs, sum, digits)) continue;
    }
#pragma unroll
    for (std::size_t j = 0; j < batch; ++j) {
      if (i + j * stride >= packs) continue;
#pragma unroll
      for (std::size_t k = 0; k < Loaded::count; ++k) {
        if constexpr (AreProducts) {
          sum.add_checked(xs[j].terms[k], ys[j].terms[k], digits);
        } else {
          sum.add_checked(xs[j].terms[k], digits);
        }
      }
    }
  }
}

/// Moves all of the block's expansions into its digits, by a tree, since atomics would queue.
STRETTO_ON_GPU void gather_block(Expansion& sum, GpuDigits& digits) {
  __shared__ Expansion sums[threads_per_exact_block];
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= half) continue;
    const Expansion& other = sums[threadIdx.x + half];
    sum.flags |= other.flags;
    for (const double part : other.parts) sum.add<0>(part, digits);
  }
  if (threadIdx.x == 0) {
    SharedDigits{digits}.note(sum.flags);
    for (const double part : sum.parts) {
      if (part != 0) spill(digits, part);
    }
  }
  __syncthreads();
}

/// Adds the block's digits to the total. The last block to do so hands that over, and clears it.
STRETTO_ON_GPU void gather_grid(const ExactCall& call, GpuDigits& digits) {
  GpuDigits& total = *call.total;
  for (unsigned i = threadIdx.x; i < GpuDigits::count; i += blockDim.x) {
    if (digits.digits[i] != 0) atomicAdd(&total.digits[i], digits.digits[i]);
  }
  if (threadIdx.x == 0) atomicOr(&total.flags, digits.flags);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) digits.finished_blocks = atomicAdd(&total.finished_blocks, 1ULL) + 1;
  __syncthreads();
  if (digits.finished_blocks != gridDim.x) return;
  __threadfence();
  for (unsigned i = threadIdx.x; i < GpuDigits::count; i += blockDim.x)
    call.result->digits[i] = atomicExch(&total.digits[i], 0ULL);
  if (threadIdx.x == 0) {
    call.result->flags = atomicExch(&total.flags, 0ULL);
    total.finished_blocks = 0;
  }
}

template <class T, bool AreProducts>
__global__ void __launch_bounds__(threads_per_exact_block) sum_exactly(const ExactCall call) {
  __shared__ GpuDigits digits;
  for (unsigned i = threadIdx.x; i < GpuDigits::count; i += blockDim.x) digits.digits[i] = 0;
  if (threadIdx.x == 0) digits.flags = 0;
  __syncthreads();

  // Wide loads need both arrays to be misaligned alike. Then single terms take only the two ends.
  constexpr std::size_t wide = 16;
  const auto x = reinterpret_cast<std::uintptr_t>(call.x);
  const auto y = reinterpret_cast<std::uintptr_t>(call.y);
  std::size_t body = (0 - x) % wide / sizeof(T);
  if ((AreProducts && (x ^ y) % wide != 0) || body > call.count) body = call.count;
  const std::size_t tail = call.count - (call.count - body) % (wide / sizeof(T));
  Expansion sum{};
  add_packs<T, AreProducts, sizeof(T)>(call, 0, body, sum, digits);
  add_packs<T, AreProducts, wide>(call, body, tail, sum, digits);
  add_packs<T, AreProducts, sizeof(T)>(call, tail, call.count, sum, digits);

  gather_block(sum, digits);
  gather_grid(call, digits);
}

template <class T>
auto exact_kernel_for(const ExactCall& call) {
  return call.y != nullptr ? sum_exactly<T, true> : sum_exactly<T, false>;
}

}  // namespace

hipError_t launch_exact(hipStream_t stream, const ExactCall& call) {
  const auto kernel =
      call.type == STRETTO_F64 ? exact_kernel_for<double>(call) : exact_kernel_for<float>(call);
  // As many blocks as run at once, since each has its gathering to pay for.
  int device = 0;
  int processors = 0;
  int blocks_each = 0;
  hipError_t result = hipGetDevice(&device);
  if (result == hipSuccess)
    result = hipDeviceGetAttribute(&processors, hipDeviceAttributeMultiprocessorCount, device);
  if (result == hipSuccess) {
    result = hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel,
                                                          threads_per_exact_block, 0);
  }
  if (result != hipSuccess) return result;
  constexpr std::size_t least_terms_per_block = 16 * threads_per_exact_block;
  const dim3 grid(static_cast<unsigned>(
      std::min<std::size_t>(processors * blocks_each, call.count / least_terms_per_block + 1)));
  static_cast<void>(hipGetLastError());  // what the program left there is not ours
  hipLaunchKernelGGL(kernel, grid, dim3(threads_per_exact_block), 0, stream, call);
  return hipGetLastError();
}

}  // namespace stretto::detail
