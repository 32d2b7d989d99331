#include "workloads/wavefront/model/program.hpp"

#include <fmt/format.h>

#include <utility>

namespace wavefront {
namespace {

void start_scalars(Registers& registers, const Dispatch& dispatch, const Extent& group_id,
                   u32 group_info) {
  const KernelDescriptor& descriptor = dispatch.descriptor;
  u32 next = 0;
  const auto give = [&](bool is_enabled, u32 dwords, u64 value) {
    if (is_enabled) {
      registers.write({.code = static_cast<u16>(std::exchange(next, next + dwords)),
                       .dwords = static_cast<u8>(dwords)},
                      value);
    }
  };
  constexpr u64 is_swizzled = u64{1} << 63;
  // Dwords of 64 lanes are interleaved, and the lane's number is the index.
  constexpr u32 scratch_layout = 1 << 19 | 3 << 21 | 1 << 23;
  give(bit(descriptor.properties, 0), 2, scratch_address | is_swizzled);
  give(bit(descriptor.properties, 0), 2, join(~0U, scratch_layout));
  give(bit(descriptor.properties, 1), 2, region_address(packet_region));
  give(bit(descriptor.properties, 2), 2, region_address(queue_region));
  give(bit(descriptor.properties, 3), 2, region_address(parameter_region));
  give(bit(descriptor.properties, 4), 2, 0);  // the dispatch's id
  give(bit(descriptor.properties, 5), 2, join(0, dispatch.private_bytes));
  give(bit(descriptor.properties, 6), 1, dispatch.private_bytes);
  next = field(descriptor.resources_2, 1, 5);
  for (u32 axis = 0; axis < 3; ++axis) {
    give(bit(descriptor.resources_2, 7 + axis), 1, group_id[axis]);
  }
  give(bit(descriptor.resources_2, 10), 1, group_info);
  // The scratch offset, which would follow, is 0: each wavefront has its private memory to itself.
}

}  // namespace

Program::Program(const Dispatch& dispatch, const Memory& memory)
    : dispatch_(dispatch),
      memory_(memory),
      begin_(code_address + dispatch.text_begin),
      instructions_((dispatch.text_end - dispatch.text_begin) / 4) {
  for (u64 pc = begin_; pc < end(); pc += 4) {
    const Instruction instruction = decode(bits_at(pc));
    if (pc + instruction.size <= end() && instruction.vector_end <= dispatch.vector_registers()) {
      instructions_[(pc - begin_) / 4] = instruction;
    }
  }
}

u64 Program::bits_at(u64 pc) const {
  return read_as<u64>(memory_.bytes_of(code_region).data() + (pc - code_address));
}

void Program::fault(u64 pc) const {
  if (pc < begin_ || pc >= end() || (pc - begin_) % 4 != 0) throw Fault("the PC has left the code");
  const Instruction instruction = decode(bits_at(pc));
  if (instruction.opcode == nullptr) {
    throw Fault(fmt::format("unknown opcode or operand in instruction {:#0{}x}",
                            bits_at(pc) & low_bits(8 * instruction.size),
                            2 + 2 * instruction.size));
  }
  if (pc + instruction.size > end()) throw Fault("the code ends within an instruction");
  throw Fault(fmt::format("{} uses v{}, but the kernel's descriptor asks for {} vector registers",
                          instruction.opcode->name, instruction.vector_end - 1,
                          dispatch_.vector_registers()));
}

void Program::start(Registers& registers, const Extent& group_id, u32 number) const {
  const KernelDescriptor& descriptor = dispatch_.descriptor;
  const Extent size = dispatch_.group_size(group_id);
  const u32 first = number * lane_count;
  const u32 items = std::min(lane_count, size[0] * size[1] * size[2] - first);
  registers.pc = code_address + dispatch_.entry;
  registers.mode = field(descriptor.resources_1, 12, 8) |
                   field(descriptor.resources_1, 21, 1) << mode::clamps_nan |
                   field(descriptor.resources_1, 23, 1) << mode::ieee;
  registers.set_pair(code::exec, low_bits(items));
  start_scalars(registers, dispatch_, group_id, (number == 0 ? 1U << 31 : 0) | waves_in(size));

  std::memset(registers.vectors.data(), 0, registers.vectors.size_bytes());
  const u32 axes = std::min(field(descriptor.resources_2, 11, 2) + 1, 3U);
  Extent item = {first % size[0], first / size[0] % size[1], first / size[0] / size[1]};
  for (u32 lane = 0; lane < items; ++lane) {
    for (u32 axis = 0; axis < axes; ++axis) registers.vectors[axis][lane] = item[axis];
    for (u32 axis = 0; axis < 3 && ++item[axis] == size[axis]; ++axis) item[axis] = 0;
  }
}

}  // namespace wavefront
