#pragma once

#include <span>

#include "workloads/wavefront/isa/instruction.hpp"

namespace wavefront {

/// Bits of the MODE register.
namespace mode {
inline constexpr u32 rounding = 0xF;
inline constexpr u32 denormals_f32 = 4;
inline constexpr u32 denormals_f16_f64 = 6;
inline constexpr u32 clamps_nan = 8;
inline constexpr u32 ieee = 9;
}  // namespace mode

/// All of a wavefront that its program can see.
struct Registers {
  u64 pc = 0;
  std::span<Lanes> vectors;
  u32 mode = 0;
  bool scc = false;
  /// By operand code, so VCC, M0 and EXEC are among them.
  std::array<u32, code::scalar_end> scalars = {};

  [[nodiscard]] u64 pair(u32 first) const { return join(scalars[first], scalars[first + 1]); }
  [[nodiscard]] u64 exec() const { return pair(code::exec); }
  [[nodiscard]] u64 vcc() const { return pair(code::vcc); }
  [[nodiscard]] u32 m0() const { return scalars[code::m0]; }

  void set_pair(u32 first, u64 value) {
    scalars[first] = static_cast<u32>(value);
    scalars[first + 1] = value >> 32;
  }

  /// Of any operand but a vector register.
  [[nodiscard]] u64 read(const Operand& operand) const {
    if (operand.code == code::constant) return operand.value;
    if (operand.code < code::scalar_end) {
      return operand.dwords == 1 ? scalars[operand.code] : pair(operand.code);
    }
    if (operand.code == code::scc) return scc;
    return (operand.code == code::vccz ? vcc() : exec()) == 0;
  }

  void write(const Operand& operand, u64 value) {
    if (operand.dwords == 1) scalars[operand.code] = static_cast<u32>(value);
    if (operand.dwords == 2) set_pair(operand.code, value);
  }
};

/// Executes an instruction that touches registers alone. The PC is already past it.
void compute(Registers& registers, const Instruction& instruction);

/// Executes a lane read or write, a swizzle or a permute.
void move_across_lanes(Registers& registers, const Instruction& instruction);

/// Routes `source` as DPP does, and returns the lanes that may be written.
u64 route_lanes(const Dpp& dpp, u64 exec, const Lanes& source, Lanes& routed);

bool is_dpp_control(u32 control);

}  // namespace wavefront
