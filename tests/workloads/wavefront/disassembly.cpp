#include <fmt/ranges.h>

#include <vector>

#include "tests/workloads/wavefront/probe.hpp"

namespace wavefront {
namespace {

using Words = std::vector<std::string>;

/// Scalar registers are named by their codes, so VCC is s[106:107].
void add_operand(Words& words, const Operand& operand, const std::string& prefix = "") {
  if (operand.dwords == 0) return;
  const u32 first = operand.is_vector() ? operand.vector() : operand.code;
  if (operand.code == code::constant) {
    words.push_back(fmt::format("{}#{}", prefix, operand.value));
  } else {
    words.push_back(fmt::format("{}{}[{}:{}]", prefix, operand.is_vector() ? 'v' : 's', first,
                                first + operand.dwords - 1));
  }
}

void add_modifier(Words& words, const char* name, u32 value) {
  if (value != 0) words.push_back(fmt::format("{}:{}", name, value));
}

void add_alu_operands(Words& words, const Instruction& instruction) {
  const Opcode& row = *instruction.opcode;
  const bool is_sdwa = instruction.extension == Instruction::Extension::sdwa;
  add_operand(words, instruction.result);
  add_operand(words, instruction.mask_result);
  for (u32 i = 0; i < 3; ++i) {
    const bool is_result = i == (row.format == Format::vop ? 2 : 1) && row.has(accumulates);
    if (is_result || (i == 0 && row.format == Format::sopk && row.result != Type::none)) continue;
    add_operand(words, instruction.sources[i],
                fmt::format("{}{}{}", bit(instruction.negate, i) ? "-" : "",
                            bit(instruction.absolute, i) ? "|" : "",
                            is_sdwa && bit(instruction.sdwa.extends_sign, i) ? "^" : ""));
  }
  add_modifier(words, "clamp", instruction.clamp);
  add_modifier(words, "omod", instruction.output_scale);
  if (is_sdwa) {
    if (row.result != Type::none) {
      add_modifier(words, "dst_sel", instruction.sdwa.result);
      add_modifier(words, "dst_unused", instruction.sdwa.unused);
    }
    add_modifier(words, "src0_sel", instruction.sdwa.sources[0]);
    if (row.sources[1] != Type::none) add_modifier(words, "src1_sel", instruction.sdwa.sources[1]);
  }
  if (instruction.extension == Instruction::Extension::dpp) {
    add_modifier(words, "dpp", instruction.dpp.control);
    add_modifier(words, "row_mask", instruction.dpp.row_mask);
    add_modifier(words, "bank_mask", instruction.dpp.bank_mask);
    add_modifier(words, "bound_ctrl", instruction.dpp.supplies_zero);
  }
}

void add_memory_operands(Words& words, const Instruction& instruction) {
  const Opcode& row = *instruction.opcode;
  const auto& sources = instruction.sources;
  if (row.format == Format::mubuf) {
    for (const Operand& operand : {row.action == Action::load ? instruction.result : sources[1],
                                   sources[0], sources[2], sources[3]}) {
      add_operand(words, operand);
    }
  } else {
    add_operand(words, instruction.result);
    for (const Operand& operand : sources) add_operand(words, operand);
  }
  add_modifier(words, "idxen", instruction.has_index);
  add_modifier(words, "offen", instruction.has_offset);
  if (row.pair_stride != 0) {
    add_modifier(words, "offset0", field(instruction.offset, 0, 8));
    add_modifier(words, "offset1", field(instruction.offset, 8, 8));
  } else {
    add_modifier(words, "offset", instruction.offset);
  }
  add_modifier(words, "glc", instruction.is_coherent);
}

}  // namespace

std::string disassemble(const Instruction& instruction) {
  const Format format = instruction.opcode->format;
  Words words = {instruction.opcode->name};
  if (format == Format::smem || format > Format::vop) {
    add_memory_operands(words, instruction);
  } else {
    add_alu_operands(words, instruction);
  }
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace wavefront
