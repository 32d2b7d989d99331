#pragma once

#include <sched.h>

#include <cstdint>
#include <span>

namespace stretto::detail {

/// The processors that the calling thread may use.
struct CpuShare {
  std::uint64_t kernel;
  cpu_set_t mask;
  double quota;               // in processors; 0 if there is none
  std::uint64_t quota_group;  // the control group that sets it

  static CpuShare of_this_thread();
};

/// Whether the ranks on `mine`'s host, at `threads_per_rank`, outnumber their processors or quota.
bool is_crowded(std::span<const CpuShare> all, const CpuShare& mine, int threads_per_rank);

}  // namespace stretto::detail
