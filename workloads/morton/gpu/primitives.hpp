// The vendor's sort and selection. With no scratch memory, each only says how much it needs.
#pragma once

#include "support/hip.hpp"
#include "workloads/morton/engine.hpp"

#ifdef STRETTO_NVIDIA
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>
#else
#include <cstring>  // rocPRIM 5.3 forgets it
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_select.hpp>
#endif

namespace morton::gpu {

struct IsSome {
  __device__ bool operator()(Index value) const { return value != steps::none; }
};

inline hipError_t radix_sort(void* scratch, std::size_t& bytes, const SortInput& in,
                             const SortOutput& out, int low_bit) {
#ifdef STRETTO_NVIDIA
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, in.codes, out.codes, in.tags, out.tags,
                                         in.size, low_bit, in.bits);
#else
  return rocprim::radix_sort_pairs(scratch, bytes, in.codes, out.codes, in.tags, out.tags, in.size,
                                   low_bit, in.bits);
#endif
}

inline hipError_t drop_none(void* scratch, std::size_t& bytes, const Index* in, std::size_t size,
                            Index* out, Index* kept) {
#ifdef STRETTO_NVIDIA
  return cub::DeviceSelect::If(scratch, bytes, in, out, kept, size, IsSome{});
#else
  return rocprim::select(scratch, bytes, in, out, kept, size, IsSome{});
#endif
}

}  // namespace morton::gpu
