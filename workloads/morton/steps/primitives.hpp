// The few operations that a CPU and a GPU spell differently, and searching.
#pragma once

#include <cstddef>

#include "workloads/morton/types.hpp"

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define MORTON_ON_GPU
#endif

namespace morton::steps {

inline constexpr Index none = ~Index{0};

/// `bits` is not 0.
MORTON_SHARED inline int leading_zeros(Code bits) {
#ifdef MORTON_ON_GPU
  return __clzll(static_cast<long long>(bits));
#else
  return __builtin_clzll(bits);
#endif
}

/// Whoever takes `value` out again sees all that this thread has written.
MORTON_SHARED inline Index exchange(Index* slot, Index value) {
#ifdef MORTON_ON_GPU
  __threadfence();
  const Index old = atomicExch(reinterpret_cast<unsigned long long*>(slot), value);
  __threadfence();
  return old;
#else
  return __atomic_exchange_n(slot, value, __ATOMIC_ACQ_REL);
#endif
}

/// Keeps the lowest index of a bad element.
MORTON_SHARED inline void report(Index* fault, Index index) {
#ifdef MORTON_ON_GPU
  atomicMin(reinterpret_cast<unsigned long long*>(fault), index);
#else
  Index known = none;
  while (index < known && !__atomic_compare_exchange_n(fault, &known, index, true, __ATOMIC_RELAXED,
                                                       __ATOMIC_RELAXED)) {
  }
#endif
}

/// How many of `values` are below `probe`. Those come first.
MORTON_SHARED inline std::size_t count_below(const std::uint64_t* values, std::size_t size,
                                             std::uint64_t probe) {
  std::size_t low = 0;
  while (low < size) {
    const std::size_t middle = (low + size) / 2;
    if (values[middle] < probe) {
      low = middle + 1;
    } else {
      size = middle;
    }
  }
  return low;
}

}  // namespace morton::steps
