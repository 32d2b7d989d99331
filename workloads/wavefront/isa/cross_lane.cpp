#include "workloads/wavefront/isa/registers.hpp"

namespace wavefront {
namespace {

constexpr u32 no_lane = lane_count;

u32 within_quad(u32 lane, u32 pattern) { return (lane & ~3U) | field(pattern, 2 * (lane % 4), 2); }

u32 dpp_source(u32 control, u32 lane) {
  const u32 row = lane & ~15U;
  const u32 column = lane % 16;
  const u32 count = control % 16;
  if (control < 0x100) return within_quad(lane, control);
  if (control < 0x110) return column + count < 16 ? lane + count : no_lane;
  if (control < 0x120) return column >= count ? lane - count : no_lane;
  if (control < 0x130) return row + (column - count) % 16;
  switch (control) {
    case 0x130: return lane + 1;
    case 0x134: return (lane + 1) % lane_count;
    case 0x138: return lane > 0 ? lane - 1 : no_lane;
    case 0x13C: return (lane - 1) % lane_count;
    case 0x140: return lane ^ 15;
    case 0x141: return lane ^ 7;
    case 0x142: return row > 0 ? row - 1 : no_lane;
    default: return lane >= 32 ? 31 : no_lane;
  }
}

u32 swizzle_source(u32 pattern, u32 lane) {
  if (bit(pattern, 15)) return within_quad(lane, pattern);
  return (lane & 32) |
         (((lane & field(pattern, 0, 5)) | field(pattern, 5, 5)) ^ field(pattern, 10, 5));
}

void exchange_through_lds(Registers& registers, const Instruction& instruction) {
  const Action action = instruction.opcode->action;
  const u64 exec = registers.exec();
  const Lanes& first = registers.vectors[instruction.sources[0].vector()];
  const Lanes& data =
      action == Action::swizzle ? first : registers.vectors[instruction.sources[1].vector()];
  Lanes received = {};
  for_each_lane(exec, [&](u32 lane) {
    const u32 other = action == Action::swizzle
                          ? swizzle_source(instruction.offset, lane)
                          : (first[lane] + instruction.offset) / 4 % lane_count;
    if (action == Action::permute) {
      received[other] = data[lane];
    } else if (bit(exec, other)) {
      received[lane] = data[other];
    }
  });
  Lanes& result = registers.vectors[instruction.result.vector()];
  for_each_lane(exec, [&](u32 lane) { result[lane] = received[lane]; });
}

}  // namespace

bool is_dpp_control(u32 control) {
  if (control < 0x130) return control < 0x100 || control % 16 != 0;
  return control < 0x140 ? control % 4 == 0 : control <= 0x143;
}

u64 route_lanes(const Dpp& dpp, u64 exec, const Lanes& source, Lanes& routed) {
  u64 written = 0;
  for (u32 lane = 0; lane < lane_count; ++lane) {
    const u32 from = dpp_source(dpp.control, lane);
    const bool has_source = from != no_lane && bit(exec, from);
    routed[lane] = has_source ? source[from] : 0;
    const bool is_selected = bit(dpp.row_mask, lane / 16) && bit(dpp.bank_mask, lane / 4 % 4);
    if (is_selected && (has_source || dpp.supplies_zero)) written |= u64{1} << lane;
  }
  return written & exec;
}

void move_across_lanes(Registers& registers, const Instruction& instruction) {
  const Action action = instruction.opcode->action;
  if (instruction.opcode->format == Format::ds) return exchange_through_lds(registers, instruction);
  const u64 lane = action == Action::read_first_lane ? std::countr_zero(registers.exec())
                                                     : registers.read(instruction.sources[1]);
  const Operand& source = instruction.sources[0];
  if (action == Action::write_lane) {
    registers.vectors[instruction.result.vector()][lane % lane_count] = registers.read(source);
  } else {
    registers.write(instruction.result, registers.vectors[source.vector()][lane % lane_count]);
  }
}

}  // namespace wavefront
