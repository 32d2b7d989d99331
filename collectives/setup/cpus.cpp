#include "collectives/setup/cpus.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "support/system.hpp"

namespace stretto::detail {
namespace {

namespace fs = std::filesystem;

/// In processors, or 0. Version 2 keeps both numbers in one file, and "max" for no limit.
double quota_of(const fs::path& group) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : 0;
}

/// The tightest quota of this process's control groups and their ancestors.
CpuShare find_quota() {
  CpuShare share{};
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu) continue;
    const fs::path mount = has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    for (fs::path inside = fs::path(path).relative_path();; inside = inside.parent_path()) {
      const double quota = quota_of(mount / inside);
      struct stat group{};
      if (quota > 0 && (share.quota == 0 || quota < share.quota) &&
          stat((mount / inside).c_str(), &group) == 0) {
        share.quota = quota;
        share.quota_group = group.st_ino;
      }
      if (inside.empty()) break;
    }
  }
  return share;
}

}  // namespace

CpuShare CpuShare::of_this_thread() {
  static const CpuShare of_process = find_quota();
  CpuShare share = of_process;
  share.kernel = kernel_id();
  // It fails on a host with more processors than the mask holds, which is then not crowded.
  if (sched_getaffinity(0, sizeof share.mask, &share.mask) != 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &share.mask);
  }
  return share;
}

bool is_crowded(std::span<const CpuShare> all, const CpuShare& mine, int threads_per_rank) {
  cpu_set_t usable = mine.mask;
  int on_host = 0;
  int under_quota = 0;
  for (const CpuShare& other : all) {
    if (other.kernel != mine.kernel) continue;
    CPU_OR(&usable, &usable, &other.mask);
    on_host += threads_per_rank;
    if (other.quota_group == mine.quota_group) under_quota += threads_per_rank;
  }
  return on_host > CPU_COUNT(&usable) || (mine.quota > 0 && under_quota > mine.quota);
}

}  // namespace stretto::detail
