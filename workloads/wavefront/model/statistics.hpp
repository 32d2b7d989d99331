#pragma once

#include "workloads/wavefront/isa/opcode.hpp"
#include "workloads/wavefront/model/config.hpp"

namespace wavefront {

enum class State : u8 { dispatching, ready, running, at_barrier, completed };
inline constexpr std::array state_names = {"dispatching", "ready", "running", "at_barrier",
                                           "completed"};

/// The first six are the units', in their order: the wavefront waits for its turn there.
enum class Stall : u8 { fetch = unit_count, memory_limit, vmcnt, lgkmcnt, barrier };
inline constexpr std::array stall_names = {
    "vector_alu", "scalar",       "vector_memory", "lds",     "branch", "internal",
    "fetch",      "memory_limit", "vmcnt",         "lgkmcnt", "barrier"};

enum class Level : u8 { instruction, scalar, vector, tlb, l2 };
inline constexpr std::array level_names = {"instruction_cache", "scalar_cache", "vector_cache",
                                           "tlb", "l2"};

/// Counters that an enumeration indexes.
template <class Key, std::size_t size>
struct Tally {
  std::array<u64, size> counts = {};

  u64& operator[](Key key) { return counts[static_cast<std::size_t>(key)]; }

  [[nodiscard]] u64 total() const {
    u64 sum = 0;
    for (const u64 count : counts) sum += count;
    return sum;
  }
};

/// Nothing but sums, so that ranks can reduce them as an array. Times are in wavefront cycles.
struct Counters {
  u64 waves = 0;
  u64 dropped_spans = 0;
  Tally<Unit, unit_count> instructions;
  Tally<State, state_names.size()> states;
  Tally<Stall, stall_names.size()> stalls;
  Tally<Level, level_names.size()> hits;
  Tally<Level, level_names.size()> misses;
};

using CounterArray = std::array<u64, sizeof(Counters) / sizeof(u64)>;

struct UnitSummary {
  u64 unit = 0;
  u64 groups = 0;
  u64 instructions = 0;
  Cycle last_cycle = 0;
};

/// A stretch of the timeline of one wavefront slot.
struct Span {
  enum class Kind : u8 { wave, state, stall };

  Cycle begin;
  Cycle end;
  /// The work-group's number for a whole wavefront, and otherwise the PC.
  u32 subject;
  u16 unit;
  u16 slot;
  Kind kind;
  /// The wavefront's number in its group, a State or a Stall.
  u8 detail;
  /// A whole wavefront's offsets.
  u16 vector_offset = 0;
  u16 scalar_offset = 0;
  u16 lds_granule = 0;
};

}  // namespace wavefront
