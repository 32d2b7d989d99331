#pragma once

#include <string>

#include "workloads/wavefront/isa/instruction.hpp"

namespace wavefront {

/// The name, and then the operands and modifiers in LLVM's order.
std::string disassemble(const Instruction& instruction);

/// Damages the file in `rounds` ways, and runs kernel `victim` of each. Prints how each ended.
void fuzz_file(const std::string& path, u64 begin, u64 end, u32 rounds);

}  // namespace wavefront
