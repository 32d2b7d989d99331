#pragma once

#include <vector>

#include "workloads/wavefront/isa/registers.hpp"
#include "workloads/wavefront/model/dispatch.hpp"

namespace wavefront {

inline constexpr u64 code_address = region_address(code_region);

/// A kernel's code, decoded at every dword, as nothing says where instructions start.
class Program {
 public:
  Program(const Dispatch& dispatch, const Memory& memory);

  [[nodiscard]] u64 end() const { return begin_ + 4 * instructions_.size(); }

  /// The instruction at `pc`, or a Fault if the kernel cannot run one there.
  [[nodiscard]] const Instruction& at(u64 pc) const {
    const u64 index = std::rotr(pc - begin_, 2);
    if (index >= instructions_.size() || instructions_[index].opcode == nullptr) [[unlikely]]
      fault(pc);
    return instructions_[index];
  }

  /// Gives wavefront `number` of a work-group the registers that the kernel's descriptor asks for.
  void start(Registers& registers, const Extent& group_id, u32 number) const;

 private:
  [[noreturn]] void fault(u64 pc) const;
  [[nodiscard]] u64 bits_at(u64 pc) const;

  const Dispatch& dispatch_;
  const Memory& memory_;
  u64 begin_;
  std::vector<Instruction> instructions_;
};

}  // namespace wavefront
