#pragma once

#include <string_view>

#include "workloads/wavefront/isa/bits.hpp"

namespace wavefront {

using Cycle = u64;
inline constexpr Cycle never = ~Cycle{0};

inline constexpr u32 line_bytes = 64;
inline constexpr u32 page_bytes = 4096;

struct UnitTiming {
  /// From an instruction's start to its result.
  u32 latency;
  /// From an instruction's start to that of the next.
  u32 interval;
};

struct CacheShape {
  u32 bytes;
  u32 ways;
  u32 latency;
};

/// The simulated GPU. The defaults are the R9 Nano's, and docs/wavefront.md explains each.
struct Config {
  u32 arrays = 16;
  u32 units_per_array = 4;
  u32 memory_mib = 4096;

  u32 simds = 4;
  u32 slots_per_simd = 10;
  u32 vector_registers = 256;
  u32 scalar_registers = 3200;
  u32 lds_bytes = 65536;
  u32 instruction_buffer_bytes = 256;
  u32 queue_depth = 4;
  u32 lines_in_flight = 512;

  u32 launch_cycles = 650;
  u32 setup_cycles = 8;
  u32 completion_cycles = 3600;
  u32 groups_per_cycle = 8;

  UnitTiming vector_alu = {5, 5};
  UnitTiming vector_alu_f64 = {9, 9};
  UnitTiming scalar = {4, 1};
  UnitTiming branch = {4, 3};
  UnitTiming lds = {18, 15};
  UnitTiming vector_memory = {7, 1};

  CacheShape instruction_cache = {32768, 4, 17};
  CacheShape scalar_cache = {16384, 4, 20};
  CacheShape vector_cache = {16384, 4, 50};
  CacheShape l2 = {2097152, 16, 64};
  u32 l2_slices = 16;
  u32 l2_interleave_bytes = 128;
  u32 dram_latency = 100;
  u32 tlb_entries = 256;
  u32 page_walk_cycles = 100;

  [[nodiscard]] u32 compute_units() const { return arrays * units_per_array; }
  [[nodiscard]] u32 slots() const { return simds * slots_per_simd; }
  [[nodiscard]] u64 memory_bytes() const { return u64{memory_mib} << 20; }
};

inline constexpr u32 max_queue_depth = 16;
inline constexpr u32 tlb_ways = 4;

}  // namespace wavefront
