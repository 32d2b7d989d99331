#pragma once

#include "workloads/wavefront/isa/opcode.hpp"

namespace wavefront {

/// Operand codes. Those below 128 are scalar registers.
namespace code {
inline constexpr u16 vcc = 106;
inline constexpr u16 m0 = 124;
inline constexpr u16 exec = 126;
inline constexpr u16 scalar_end = 128;
inline constexpr u16 sdwa = 249;
inline constexpr u16 dpp = 250;
inline constexpr u16 vccz = 251;
inline constexpr u16 execz = 252;
inline constexpr u16 scc = 253;
inline constexpr u16 constant = 255;
inline constexpr u16 first_vector = 256;
}  // namespace code

/// An absent operand has no dwords, and reads as 0.
struct Operand {
  u64 value = 0;
  u16 code = code::constant;
  u8 dwords = 0;

  [[nodiscard]] bool is_vector() const { return code >= code::first_vector; }
  [[nodiscard]] u32 vector() const { return code - code::first_vector; }
};

/// Sub-dword addressing. Selectors 0 to 3 are bytes, 4 and 5 words, and 6 the dword.
struct Sdwa {
  enum Unused : u8 { pad, extend, preserve };

  std::array<u8, 2> sources;
  u8 extends_sign;
  u8 result;
  Unused unused;
};

struct Dpp {
  u16 control;
  u8 row_mask;
  u8 bank_mask;
  bool supplies_zero;
};

/// A memory instruction's sources are its address, its data, and then LDS's second data, or a
/// buffer's descriptor and scalar offset. A scalar load's are its base and its offset.
struct Instruction {
  enum class Extension : u8 { none, sdwa, dpp };

  /// Null if the bits are no instruction that the table has.
  const Opcode* opcode = nullptr;
  Operand result;
  Operand mask_result;
  std::array<Operand, max_sources> sources;
  u8 size = 4;
  /// One more than the highest vector register that it names.
  u16 vector_end = 0;

  /// A bit for each source.
  u8 absolute = 0;
  u8 negate = 0;
  bool clamp = false;
  u8 output_scale = 0;
  Extension extension = Extension::none;
  Sdwa sdwa = {};
  Dpp dpp = {};

  u16 offset = 0;
  bool is_coherent = false;
  bool has_index = false;
  bool has_offset = false;
};

/// Decodes the instruction that starts in the low half of `bits`. Any bits are safe.
Instruction decode(u64 bits);

}  // namespace wavefront
