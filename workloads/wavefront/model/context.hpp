#pragma once

#include <vector>

#include "workloads/wavefront/model/l2_link.hpp"
#include "workloads/wavefront/model/memory_port.hpp"
#include "workloads/wavefront/model/program.hpp"

namespace wavefront {

/// What all compute units of a rank read, and none changes.
struct Machine {
  const Config& config;
  const Dispatch& dispatch;
  const Memory& memory;
  const Program& program;
  Capacity capacity;
  bool is_timed;
  /// How many spans within wavefronts each compute unit may record. 0 switches the timeline off.
  u64 span_budget;
};

/// A work-group's end, as the dispatcher hears of it.
struct Completion {
  Cycle cycle;
  u32 unit;
  u32 waves;
};

/// What the compute units of one array share.
struct ArrayContext {
  explicit ArrayContext(const Machine& machine)
      : port(machine.dispatch, machine.memory, log),
        link(counters),
        instruction_cache(machine.config.instruction_cache, Level::instruction),
        scalar_cache(machine.config.scalar_cache, Level::scalar) {}

  Counters counters;
  EffectLog log;
  MemoryPort port;
  L2Link link;
  L1 instruction_cache;
  L1 scalar_cache;
  std::vector<Completion> completions;
  Cycle window_end = 0;
};

}  // namespace wavefront
