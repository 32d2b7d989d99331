#pragma once

#include <algorithm>

#include "workloads/wavefront/loader/code_object.hpp"
#include "workloads/wavefront/model/memory.hpp"

namespace wavefront {

/// The regions of every launch. The arguments' buffers follow.
enum FixedRegion : u32 {
  code_region,
  packet_region,
  queue_region,
  parameter_region,
  service_region,
  first_buffer
};

/// A launch, as the hardware sees it. Plain data, so that it can be broadcast.
struct Dispatch {
  KernelDescriptor descriptor;
  /// Offsets into the code region.
  u64 entry;
  u64 text_begin;
  u64 text_end;
  Extent grid;
  Extent block;
  /// Of a work-group, with the local arguments.
  u32 lds_bytes;
  /// Of a work-item.
  u32 private_bytes;
  /// Tags translations. There is one process.
  u32 address_space = 1;

  [[nodiscard]] u32 vector_registers() const {
    return 4 * (field(descriptor.resources_1, 0, 6) + 1);
  }
  [[nodiscard]] u32 scalar_registers() const {
    return round_up(8 * (field(descriptor.resources_1, 6, 4) + 1), 16);
  }
  [[nodiscard]] u32 granted_lds() const { return round_up(lds_bytes, 256); }

  [[nodiscard]] u64 groups_along(std::size_t axis) const {
    return divide_up(grid[axis], block[axis]);
  }
  [[nodiscard]] u64 groups() const { return groups_along(0) * groups_along(1) * groups_along(2); }

  [[nodiscard]] Extent group_id(u64 group) const {
    const u64 row = group / groups_along(0);
    return {static_cast<u32>(group % groups_along(0)), static_cast<u32>(row % groups_along(1)),
            static_cast<u32>(row / groups_along(1))};
  }

  /// Smaller than `block` at the grid's edges.
  [[nodiscard]] Extent group_size(const Extent& id) const {
    Extent size;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      size[axis] = std::min(block[axis], grid[axis] - id[axis] * block[axis]);
    }
    return size;
  }
};

constexpr u32 waves_in(const Extent& size) {
  return divide_up(size[0] * size[1] * size[2], lane_count);
}

/// How much of a kernel one compute unit holds at a time.
struct Capacity {
  u32 waves_per_simd;
  u32 waves;
  u32 groups;
  /// What bounds the number of work-groups.
  const char* limit;
};

inline Capacity capacity_for(const Dispatch& dispatch, const Config& config) {
  const u32 by_vectors = config.vector_registers / dispatch.vector_registers();
  const u32 by_scalars = config.scalar_registers / dispatch.scalar_registers();
  const u32 per_simd = std::min(config.slots_per_simd, by_vectors);
  const u32 waves = std::min(per_simd * config.simds, by_scalars);
  const u32 groups =
      dispatch.lds_bytes == 0 ? waves : std::min(waves, config.lds_bytes / dispatch.granted_lds());
  const char* limit = per_simd < config.slots_per_simd ? "vector_registers" : "slots";
  if (waves < per_simd * config.simds) limit = "scalar_registers";
  if (groups < waves / waves_in(dispatch.group_size({}))) limit = "lds";
  return {per_simd, waves, groups, limit};
}

}  // namespace wavefront
