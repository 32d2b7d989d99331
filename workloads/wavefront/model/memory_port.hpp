#pragma once

#include "workloads/wavefront/model/dispatch.hpp"
#include "workloads/wavefront/model/effects.hpp"
#include "workloads/wavefront/model/wave.hpp"

namespace wavefront {

/// What a memory instruction asks of the caches.
struct Traffic {
  /// A lane's 16 misaligned bytes of private memory lie in five lines.
  static constexpr u32 max_lines = 5 * lane_count;

  u32 count = 0;
  bool uses_lds = false;
  /// Its result comes when the window ends.
  bool is_logged = false;
  std::array<u32, max_lines> lines = {};
  /// How many lanes meet in each line.
  std::array<u8, max_lines> lanes = {};
};

/// Executes the memory instructions of one array's wavefronts.
class MemoryPort {
 public:
  MemoryPort(const Dispatch& dispatch, const Memory& memory, EffectLog& log)
      : dispatch_(dispatch), memory_(memory), log_(log) {}

  /// `seat` numbers the wavefront's slot in the whole GPU. The result lasts until the next call.
  const Traffic& access(Wave& wave, const Instruction& instruction, u32 seat, Cycle window_end);

 private:
  using Addresses = std::array<u64, lane_count>;

  void load_scalars(Registers& registers, const Instruction& instruction);
  void access_vectors(Wave& wave, const Instruction& instruction, u32 seat, Cycle window_end);
  void access_private(Wave& wave, const Instruction& instruction, u32 lane, u32 offset, u32 seat);
  void access_global(Wave& wave, const Instruction& instruction, u64 lanes, const Addresses& places,
                     Cycle window_end);
  void store_global(const Opcode& row, const Lanes* data, u64 lanes, const Addresses& places);
  void touch_lanes(u64 lanes, const Addresses& places, u32 bytes);
  void touch_line(u32 line, u32 lanes);

  const Dispatch& dispatch_;
  const Memory& memory_;
  EffectLog& log_;
  Traffic traffic_;
  /// A line's position in `traffic_`, by its low bits. Lines that collide here are searched for.
  std::array<u16, 1024> positions_ = {};
  std::bitset<1024> is_taken_;
};

}  // namespace wavefront
