#include <algorithm>
#include <numbers>

#include "workloads/wavefront/isa/half.hpp"
#include "workloads/wavefront/isa/registers.hpp"

namespace wavefront {
namespace {

constexpr u32 numbers_per_format = 1024;
constexpr u32 first_vop2 = 256;
constexpr u32 first_vop1 = 320;

u64 float_constant(u32 index, Type type) {
  // The hardware's 1/(2 pi) is truncated, where the library's is rounded.
  constexpr f64 turns_per_radian =
      std::bit_cast<f64>(std::bit_cast<u64>(std::numbers::inv_pi / 2) - 1);
  const f64 value = std::array{0.5, -0.5, 1., -1., 2., -2., 4., -4., turns_per_radian}[index];
  if (dwords_of(type) == 2) return std::bit_cast<u64>(value);
  if (type == Type::f16 || type == Type::b16) return to_half(value);
  return std::bit_cast<u32>(static_cast<f32>(value));
}

class Decoder {
 public:
  explicit Decoder(u64 bits) : bits_(bits) {}

  Instruction decode() {
    decode_format();
    if (!is_valid_) out_.opcode = nullptr;
    return out_;
  }

 private:
  [[nodiscard]] u32 at(u32 low, u32 width) const { return field(bits_, low, width); }
  [[nodiscard]] bool is_set(u32 index) const { return bit(bits_, index); }
  [[nodiscard]] const Opcode& row() const { return *out_.opcode; }

  void require(bool condition) { is_valid_ &= condition; }

  bool find(Format format, u32 number) {
    out_.opcode = find_opcode(format, number);
    return out_.opcode != nullptr;
  }

  void decode_format() {
    if (at(25, 7) == 0x3F) return short_vector(first_vop1 + at(9, 8));
    if (at(25, 7) == 0x3E) return short_vector(at(17, 8));
    if (!is_set(31)) return short_vector(first_vop2 + at(25, 6));
    if (at(23, 9) == 0x17D) return scalar(Format::sop1, at(8, 8));
    if (at(23, 9) == 0x17E) return scalar(Format::sopc, at(16, 7));
    if (at(23, 9) == 0x17F) return scalar_immediate(Format::sopp, at(16, 7));
    if (at(28, 4) == 0xB) return scalar_immediate(Format::sopk, at(23, 5));
    if (!is_set(30)) return scalar(Format::sop2, at(23, 7));
    out_.size = 8;
    switch (at(26, 6)) {
      case 0x30: return scalar_memory();
      case 0x34: return long_vector();
      case 0x36: return lds();
      case 0x37: return flat();
      case 0x38: return buffer();
      default: return;
    }
  }

  Operand scalars(u32 first, u32 dwords) {
    if (dwords == 0) return {};
    require(first + dwords <= code::scalar_end && first % std::min(dwords, 4U) == 0);
    return {.code = static_cast<u16>(first), .dwords = static_cast<u8>(dwords)};
  }

  Operand vectors(u32 first, u32 dwords) {
    if (dwords == 0) return {};
    require(first + dwords <= 256);
    out_.vector_end = std::max<u32>(out_.vector_end, first + dwords);
    return {.code = static_cast<u16>(code::first_vector + first),
            .dwords = static_cast<u8>(dwords)};
  }

  static Operand constant(u64 value, Type type) {
    return {.value = value & low_bits(32 * dwords_of(type)), .dwords = dwords_of(type)};
  }

  Operand literal(Type type) {
    require(may_have_literal_);
    out_.size = 8;
    const u64 word = at(32, 32);
    if (type == Type::f64) return constant(word << 32, type);
    if (type == Type::b16 || type == Type::f16) return constant(word & 0xFFFF, type);
    return constant(type == Type::i64 ? sign_extend(word, 32) : word, type);
  }

  Operand source(u32 number, Type type) {
    if (type == Type::none) return {};
    if (number >= code::first_vector) {
      require(type != Type::mask);
      return vectors(number - code::first_vector, dwords_of(type));
    }
    if (number < code::scalar_end) return scalars(number, dwords_of(type));
    if (number <= 192) return constant(number - 128, type);
    if (number <= 208) return constant(u64{192} - number, type);
    if (number >= 240 && number <= 248) return constant(float_constant(number - 240, type), type);
    if (number == code::constant) return literal(type);
    require(number >= code::vccz && number <= code::scc);
    return {.code = static_cast<u16>(number), .dwords = dwords_of(type)};
  }

  void scalar(Format format, u32 number) {
    if (!find(format, number)) return;
    may_have_literal_ = true;
    out_.result = scalars(at(16, 7), dwords_of(row().result));
    out_.sources[0] = source(at(0, 8), row().sources[0]);
    out_.sources[1] = row().has(accumulates) ? out_.result : source(at(8, 8), row().sources[1]);
    if (row().has(relative_source)) require(out_.sources[0].code < code::scalar_end);
  }

  void scalar_immediate(Format format, u32 number) {
    if (!find(format, number)) return;
    may_have_literal_ = true;
    out_.result = scalars(at(16, 7), dwords_of(row().result));
    out_.sources[0] = row().has(literal_source) ? literal(Type::b32)
                                                : scalars(at(16, 7), dwords_of(row().sources[0]));
    const u64 value = row().has(unsigned_immediate) ? at(0, 16) : sign_extend(at(0, 16), 16);
    out_.sources[1] = constant(value, row().sources[1]);
  }

  void vector_result(u32 number) {
    const bool is_scalar =
        row().action == Action::read_lane || row().action == Action::read_first_lane;
    out_.result = is_scalar ? scalars(number, 1) : vectors(number, dwords_of(row().result));
    if (row().has(accumulates)) out_.sources[2] = out_.result;
    if (is_scalar || row().has(relative_source)) require(out_.sources[0].is_vector());
  }

  void short_vector(u32 number) {
    const bool is_unary = at(25, 7) == 0x3F;
    if ((is_unary && number >= first_vop1 + 128) || !find(Format::vop, number)) return;
    const auto& types = row().sources;
    const bool is_extended = at(0, 9) == code::sdwa || at(0, 9) == code::dpp;
    may_have_literal_ = !is_extended;
    if (is_extended) extension();
    out_.sources[0] = is_extended ? vectors(at(32, 8), 1) : source(at(0, 9), types[0]);
    out_.sources[1] = vectors(at(9, 8), dwords_of(types[1]));
    if (types[2] == Type::mask) out_.sources[2] = scalars(code::vcc, 2);
    if (row().has(literal_factor) || row().has(literal_addend)) out_.sources[2] = literal(types[2]);
    if (row().has(literal_factor)) std::swap(out_.sources[1], out_.sources[2]);
    if (row().has(writes_mask)) out_.mask_result = scalars(code::vcc, 2);
    vector_result(at(17, 8));
  }

  void extension() {
    out_.size = 8;
    require(row().action == Action::compute && dwords_of(row().result) < 2 &&
            dwords_of(row().sources[0]) == 1);
    const auto pair = [&](u32 first, u32 second) -> u8 {
      return at(first, 1) | at(second, 1) << 1;
    };
    if (at(0, 9) == code::dpp) {
      out_.extension = Instruction::Extension::dpp;
      out_.dpp = {static_cast<u16>(at(40, 9)), static_cast<u8>(at(60, 4)),
                  static_cast<u8>(at(56, 4)), is_set(51)};
      out_.negate = pair(52, 54);
      out_.absolute = pair(53, 55);
      return require(is_dpp_control(out_.dpp.control));
    }
    out_.extension = Instruction::Extension::sdwa;
    out_.sdwa = {{static_cast<u8>(at(48, 3)), static_cast<u8>(at(56, 3))},
                 pair(51, 59),
                 static_cast<u8>(at(40, 3)),
                 static_cast<Sdwa::Unused>(at(43, 2))};
    out_.clamp = is_set(45);
    out_.negate = pair(52, 60);
    out_.absolute = pair(53, 61);
    require(at(48, 3) < 7 && at(56, 3) < 7 && at(40, 3) < 7 && at(43, 2) < 3);
  }

  void long_vector() {
    if (!find(Format::vop, at(16, 10))) return;
    require(!row().has(literal_factor) && !row().has(literal_addend));
    for (u32 i = 0; i < (row().has(accumulates) ? 2 : 3); ++i) {
      out_.sources[i] = source(at(32 + 9 * i, 9), row().sources[i]);
    }
    if (row().sources[3] == Type::mask) out_.sources[3] = scalars(code::vcc, 2);
    vector_result(at(0, 8));
    const bool has_two_results = row().has(writes_mask) && row().result != Type::none;
    if (row().has(writes_mask)) {
      out_.mask_result = scalars(has_two_results ? at(8, 7) : at(0, 8), 2);
    }
    out_.absolute = has_two_results ? 0 : at(8, 3);
    out_.clamp = is_set(15);
    out_.output_scale = at(59, 2);
    out_.negate = at(61, 3);
    if (row().action == Action::write_lane) require(!out_.sources[0].is_vector());
    if (row().action != Action::compute) require(!out_.sources[1].is_vector());
  }

  [[nodiscard]] u32 data_dwords() const { return divide_up(row().bytes, 4); }

  void scalar_memory() {
    if (!find(Format::smem, at(18, 8))) return;
    out_.result = scalars(at(6, 7), data_dwords());
    if (row().action != Action::load) return;
    out_.sources[0] = scalars(2 * at(0, 6), 2);
    out_.sources[1] = is_set(17) ? constant(at(32, 20), Type::b32) : scalars(at(32, 7), 1);
    out_.is_coherent = is_set(16);
  }

  void lds() {
    if (!find(Format::ds, at(17, 8))) return;
    require(!is_set(16));  // the global data share
    const Action action = row().action;
    const u32 addresses = row().pair_stride != 0 ? 2 : 1;
    const bool has_data = action != Action::load && action != Action::swizzle;
    const bool has_result =
        action == Action::atomic ? row().has(returns_old) : action != Action::store;
    out_.offset = at(0, 16);
    out_.sources[0] = vectors(at(32, 8), 1);
    if (has_data) out_.sources[1] = vectors(at(40, 8), data_dwords());
    if (has_data && (addresses == 2 || row().has(two_operands))) {
      out_.sources[2] = vectors(at(48, 8), data_dwords());
    }
    if (has_result) out_.result = vectors(at(56, 8), addresses * data_dwords());
  }

  void vector_data(u32 data, u32 result) {
    const Action action = row().action;
    if (action != Action::load) {
      out_.sources[1] = vectors(data, data_dwords() * (row().has(two_operands) ? 2 : 1));
    }
    if (action == Action::load || (action == Action::atomic && out_.is_coherent)) {
      out_.result = vectors(result, data_dwords());
    }
  }

  void flat() {
    if (!find(Format::flat, at(18, 7))) return;
    require(at(0, 16) == 0 && !is_set(55));  // later GPUs' offset and segment; a texture's status
    out_.is_coherent = is_set(16);
    out_.sources[0] = vectors(at(32, 8), 2);
    vector_data(at(40, 8), at(56, 8));
  }

  void buffer() {
    if (!find(Format::mubuf, at(18, 7)) || row().action == Action::invalidate) return;
    require(!is_set(16) && !is_set(55));  // a load into LDS; a texture's status
    out_.offset = at(0, 12);
    out_.has_offset = is_set(12);
    out_.has_index = is_set(13);
    out_.is_coherent = is_set(14);
    out_.sources[0] = vectors(at(32, 8), at(12, 1) + at(13, 1));
    out_.sources[2] = scalars(4 * at(48, 5), 4);
    out_.sources[3] = source(at(56, 8), Type::b32);
    vector_data(at(40, 8), at(40, 8));
  }

  u64 bits_;
  Instruction out_;
  bool is_valid_ = true;
  bool may_have_literal_ = false;
};

}  // namespace

const OpcodeTable& opcodes() {
  static const OpcodeTable table = [] {
    OpcodeTable rows;
    add_scalar_opcodes(rows);
    add_integer_opcodes(rows);
    add_float_opcodes(rows);
    add_memory_opcodes(rows);
    return rows;
  }();
  return table;
}

const Opcode* find_opcode(Format format, u32 number) {
  static const auto index = [] {
    std::vector<std::array<const Opcode*, numbers_per_format>> rows(u32(Format::mubuf) + 1);
    for (const Opcode& row : opcodes()) rows[u32(row.format)].at(row.number) = &row;
    return rows;
  }();
  return index[u32(format)].at(number);
}

Instruction decode(u64 bits) { return Decoder(bits).decode(); }

}  // namespace wavefront
