#pragma once

#include <string>
#include <vector>

#include "workloads/wavefront/isa/bits.hpp"

namespace wavefront {

struct Registers;

/// VOPC, VOP2 and VOP1 instructions are all `vop`, under their VOP3 numbers.
enum class Format : u8 { sop2, sopk, sop1, sopc, sopp, smem, vop, ds, flat, mubuf };

enum class Unit : u8 { vector_alu, scalar, vector_memory, lds, branch, internal };
inline constexpr std::size_t unit_count = 6;

/// An operand's type decides its width, its constants, and whether denormals are flushed.
enum class Type : u8 { none, b16, b32, b64, i64, f16, f32, f64, mask };

constexpr u8 dwords_of(Type type) {
  if (type == Type::none) return 0;
  return type == Type::b64 || type == Type::i64 || type == Type::f64 || type == Type::mask ? 2 : 1;
}

enum class Action : u8 {
  compute,
  read_lane,
  read_first_lane,
  write_lane,
  swizzle,
  permute,
  backward_permute,
  load,
  store,
  atomic,
  read_clock,
  invalidate,
  nothing,
  pause,
  sleep,
  wait,
  barrier,
  end,
};

enum Trait : u16 {
  /// The destination is also the last source.
  accumulates = 1 << 0,
  /// A carry, or a comparison's result, goes to a pair of scalar registers.
  writes_mask = 1 << 1,
  writes_exec = 1 << 2,
  keeps_denormals = 1 << 3,
  literal_factor = 1 << 4,
  literal_addend = 1 << 5,
  literal_source = 1 << 6,
  /// M0 is added to the register's number.
  relative_source = 1 << 7,
  relative_result = 1 << 8,
  unsigned_immediate = 1 << 9,
  extends_sign = 1 << 10,
  returns_old = 1 << 11,
  two_operands = 1 << 12,
};

inline constexpr std::size_t max_sources = 4;

struct LaneInputs {
  std::array<const Lanes*, max_sources> low;
  std::array<const Lanes*, max_sources> high;
};

struct LaneResults {
  Lanes low;
  Lanes high;
  std::array<u8, lane_count> flags;
};

using ScalarFunction = u64 (*)(Registers&, u64, u64);
/// Computes every lane, enabled or not.
using LaneFunction = void (*)(const LaneInputs&, LaneResults&);
using AtomicFunction = u64 (*)(u64 old, u64 first, u64 second);

/// A row of the one table that both decoding and execution read.
struct Opcode {
  Format format;
  u16 number;
  std::string name;
  Unit unit;
  Action action = Action::compute;
  u16 traits = 0;
  Type result = Type::none;
  std::array<Type, max_sources> sources = {};
  /// How much a memory instruction moves at one address.
  u8 bytes = 0;
  /// The unit of the two offsets of an LDS instruction that has two addresses.
  u16 pair_stride = 0;
  ScalarFunction scalar = nullptr;
  LaneFunction lanes = nullptr;
  /// What an integer instruction computes with its clamp bit set.
  LaneFunction saturating = nullptr;
  AtomicFunction atomic = nullptr;

  [[nodiscard]] bool has(Trait trait) const { return (traits & trait) != 0; }
};

using OpcodeTable = std::vector<Opcode>;

const OpcodeTable& opcodes();

/// Null if the table has no such row.
const Opcode* find_opcode(Format format, u32 number);

void add_scalar_opcodes(OpcodeTable& table);
void add_integer_opcodes(OpcodeTable& table);
void add_float_opcodes(OpcodeTable& table);
void add_memory_opcodes(OpcodeTable& table);

}  // namespace wavefront
