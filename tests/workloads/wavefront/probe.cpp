#include "tests/workloads/wavefront/probe.hpp"

#include <fmt/format.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  using namespace wavefront;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "table") {
    for (const Opcode& row : opcodes()) {
      fmt::print("{} {} {}\n", static_cast<int>(row.format), row.number, row.name);
    }
  } else if (words.at(0) == "disassemble") {
    for (u64 bits = 0; std::cin >> std::hex >> bits;) {
      const Instruction instruction = decode(bits);
      fmt::print("{} {}\n", instruction.size,
                 instruction.opcode != nullptr ? disassemble(instruction) : "?");
    }
  } else {
    fuzz_file(words.at(1), std::stoul(words.at(2)), std::stoul(words.at(3)),
              std::stoul(words.at(4)));
  }
}
