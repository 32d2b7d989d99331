#pragma once

#include <vector>

#include "stretto/stretto.hpp"
#include "workloads/wavefront/loader/launch.hpp"
#include "workloads/wavefront/model/statistics.hpp"

namespace wavefront {

struct Settings {
  Config config = {};
  bool is_functional = false;
  bool records_timeline = false;
  bool shows_progress = false;
  Cycle max_cycles = 1'000'000'000;
  /// oneTBB threads of each rank. 0 shares a host's cores among its ranks.
  u32 workers = 0;
};

/// What the run cost on rank 0. Nothing else in a Result depends on the ranks or the transport.
struct HostCost {
  u32 workers = 0;
  u64 windows = 0;
  u64 collectives = 0;
  double seconds = 0;
  /// Inside collectives, waiting for slower ranks included.
  double collective_seconds = 0;
};

struct Result {
  Dispatch dispatch = {};
  Memory memory;
  /// Both are 0 in functional mode. The second runs from the first placement to the last end.
  Cycle cycles = 0;
  Cycle busy_cycles = 0;
  Counters counters = {};
  std::vector<UnitSummary> units = {};
  std::vector<Span> timeline = {};
  HostCost host = {};
};

/// Collective: runs one kernel. Rank 0's launch and settings count, and only its result is whole.
/// Bad input, a kernel's fault or the cycle limit throws the same workloads::SharedError on all.
Result simulate(stretto::Communicator& comm, Launch launch, Settings settings);

}  // namespace wavefront
