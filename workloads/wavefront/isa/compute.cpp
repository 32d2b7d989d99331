#include <algorithm>
#include <cmath>

#include "workloads/wavefront/isa/half.hpp"
#include "workloads/wavefront/isa/registers.hpp"

// A vector instruction prepares each source for all lanes, calls its row's loop, and then finishes
// and stores the results. So modifiers, SDWA, DPP and denormal modes are written once.
namespace wavefront {
namespace {

constexpr auto single_bits = [] {
  std::array<u32, 32> bits = {};
  for (u32 i = 0; i < 32; ++i) bits[i] = 1U << i;
  return bits;
}();

void expand_mask(u64 mask, Lanes& lanes) {
  for (u32 half = 0; half < lane_count; half += 32) {
    const u32 bits = mask >> half;
    for (u32 i = 0; i < 32; ++i) lanes[half + i] = (bits & single_bits[i]) != 0 ? ~0U : 0;
  }
}

u64 pack_flags(const std::array<u8, lane_count>& flags) {
  const auto words = std::bit_cast<std::array<u64, 8>>(flags);
  u64 mask = 0;
  // The product gathers the low bits of eight bytes in its top byte.
  for (u32 i = 0; i < 8; ++i) mask |= words[i] * 0x0102'0408'1020'4080 >> 56 << 8 * i;
  return mask;
}

void store_lanes(const Lanes& values, u64 enabled, Lanes& to) {
  if (enabled == all_lanes) {
    to = values;
    return;
  }
  Lanes mask;
  expand_mask(enabled, mask);
  for (u32 i = 0; i < lane_count; ++i) to[i] = (values[i] & mask[i]) | (to[i] & ~mask[i]);
}

bool is_float(Type type) { return type == Type::f16 || type == Type::f32 || type == Type::f64; }

u32 sign_bit(Type type) { return type == Type::f16 || type == Type::b16 ? 0x8000 : 0x8000'0000; }

bool flushes(u32 mode_bits, Type type, bool is_result) {
  const u32 first = type == Type::f32 ? mode::denormals_f32 : mode::denormals_f16_f64;
  return is_float(type) && !bit(mode_bits, first + (is_result ? 1 : 0));
}

/// `top` is the register with the sign and the exponent.
void flush_denormals(Type type, const Lanes& top, Lanes& flushed_top, Lanes& bottom) {
  const u32 exponent = type == Type::f32 ? 0x7F80'0000 : (type == Type::f64 ? 0x7FF0'0000 : 0x7C00);
  const u32 sign = sign_bit(type);
  if (type == Type::f64) {
    for (u32 i = 0; i < lane_count; ++i) bottom[i] = (top[i] & exponent) == 0 ? 0 : bottom[i];
  }
  for (u32 i = 0; i < lane_count; ++i) {
    flushed_top[i] = top[i] & ((top[i] & exponent) == 0 ? sign : ~0U);
  }
}

struct Part {
  u32 low;
  u32 width;
};

Part selected_part(u32 selector) {
  if (selector < 4) return {8 * selector, 8};
  return selector < 6 ? Part{16 * (selector - 4), 16} : Part{0, 32};
}

class VectorExecution {
 public:
  // The staging registers are left unset: filling them would add much to every instruction.
  VectorExecution(Registers& registers, const Instruction& instruction)
      : registers_(registers),
        instruction_(instruction),
        row_(*instruction.opcode),
        enabled_(registers.exec()) {}

  void run() {
    for (u32 i = 0; i < max_sources && row_.sources[i] != Type::none; ++i) prepare_source(i);
    const bool saturates = instruction_.clamp && row_.saturating != nullptr;
    (saturates ? row_.saturating : row_.lanes)(inputs_, results_);
    if (row_.result != Type::none) store_result();
    if (row_.has(writes_mask)) {
      const u64 mask = pack_flags(results_.flags) & enabled_;
      registers_.write(instruction_.mask_result, mask);
      if (row_.has(writes_exec)) registers_.set_pair(code::exec, mask);
    }
  }

 private:
  void prepare_source(u32 index) {
    const Operand& operand = instruction_.sources[index];
    const Type type = row_.sources[index];
    const bool is_wide = operand.dwords == 2;
    Lanes& low = staged_low_[index];
    Lanes& high = staged_high_[index];
    inputs_.low[index] = &low;
    inputs_.high[index] = &high;
    if (type == Type::mask) return expand_mask(registers_.read(operand), low);
    if (operand.is_vector()) {
      inputs_.low[index] = &registers_.vectors[operand.vector()];
      inputs_.high[index] = inputs_.low[index] + 1;
    } else {
      const u64 value = registers_.read(operand);
      low.fill(static_cast<u32>(value));
      if (is_wide) high.fill(value >> 32);
    }
    if (instruction_.extension != Instruction::Extension::none && index < 2) reroute(index);

    const Lanes*& top = is_wide ? inputs_.high[index] : inputs_.low[index];
    Lanes& staged_top = is_wide ? high : low;
    if (bit(instruction_.absolute | instruction_.negate, index)) {
      const u32 kept = bit(instruction_.absolute, index) ? ~sign_bit(type) : ~0U;
      const u32 flipped = bit(instruction_.negate, index) ? sign_bit(type) : 0;
      for (u32 i = 0; i < lane_count; ++i) staged_top[i] = ((*top)[i] & kept) ^ flipped;
      top = &staged_top;
    }
    if (!row_.has(keeps_denormals) && flushes(registers_.mode, type, false)) {
      if (is_wide) low = *inputs_.low[index];
      flush_denormals(type, *top, staged_top, low);
      top = &staged_top;
      inputs_.low[index] = &low;
    }
  }

  void reroute(u32 index) {
    const Lanes& source = *inputs_.low[index];
    Lanes& staged = staged_low_[index];
    if (instruction_.extension == Instruction::Extension::dpp) {
      if (index != 0) return;
      enabled_ = route_lanes(instruction_.dpp, enabled_, source, staged);
    } else {
      const auto [low, width] = selected_part(instruction_.sdwa.sources[index]);
      const u32 sign = bit(instruction_.sdwa.extends_sign, index) ? 1U << (width - 1) : 0;
      for (u32 i = 0; i < lane_count; ++i) staged[i] = (field(source[i], low, width) ^ sign) - sign;
    }
    inputs_.low[index] = &staged;
  }

  void store_result() {
    const Type type = row_.result;
    Lanes* const to = &registers_.vectors[instruction_.result.vector()];
    const bool is_wide = instruction_.result.dwords == 2;
    if (is_float(type)) {
      if (instruction_.clamp || instruction_.output_scale != 0) scale_and_clamp();
      Lanes& top = is_wide ? results_.high : results_.low;
      if (flushes(registers_.mode, type, true)) flush_denormals(type, top, top, results_.low);
    }
    if (instruction_.extension == Instruction::Extension::sdwa) place_part(*to);
    store_lanes(results_.low, enabled_, to[0]);
    if (is_wide) store_lanes(results_.high, enabled_, to[1]);
  }

  void scale_and_clamp() {
    const Type type = row_.result;
    // The hardware ignores the scale in IEEE mode, and where results may be denormal.
    const bool scales = !bit(registers_.mode, mode::ieee) && flushes(registers_.mode, type, true);
    const f64 factor = scales ? std::array{1., 2., 4., 0.5}[instruction_.output_scale] : 1;
    const auto finish = [&](f64 value) {
      if (!instruction_.clamp) return value * factor;
      if (std::isnan(value)) return bit(registers_.mode, mode::clamps_nan) ? 0 : value;
      return value > 0 ? std::min(value * factor, 1.) : 0;
    };
    for (u32 i = 0; i < lane_count; ++i) {
      u32& low = results_.low[i];
      if (type == Type::f16) low = to_half(finish(from_half(low)));
      if (type == Type::f32) {
        low = std::bit_cast<u32>(static_cast<f32>(finish(std::bit_cast<f32>(low))));
      }
      if (type == Type::f64) {
        const auto bits =
            std::bit_cast<u64>(finish(std::bit_cast<f64>(join(low, results_.high[i]))));
        low = static_cast<u32>(bits);
        results_.high[i] = bits >> 32;
      }
    }
  }

  void place_part(const Lanes& old) {
    const auto [low, width] = selected_part(instruction_.sdwa.result);
    const u32 mask = low_bits(width);
    const u32 sign = instruction_.sdwa.unused == Sdwa::extend ? 1U << (width - 1) : 0;
    const u32 preserved = instruction_.sdwa.unused == Sdwa::preserve ? ~(mask << low) : 0;
    for (u32 i = 0; i < lane_count; ++i) {
      results_.low[i] = (((results_.low[i] & mask) ^ sign) - sign) << low | (old[i] & preserved);
    }
  }

  Registers& registers_;
  const Instruction& instruction_;
  const Opcode& row_;
  u64 enabled_;
  LaneInputs inputs_;
  std::array<Lanes, max_sources> staged_low_;
  std::array<Lanes, max_sources> staged_high_;
  LaneResults results_;
};

Instruction with_m0_added(const Registers& registers, Instruction instruction) {
  const auto move = [&](Operand& operand) {
    const u64 moved = u64{operand.code} + registers.m0();
    const u64 end = operand.is_vector() ? code::first_vector + registers.vectors.size() : code::vcc;
    if (moved + operand.dwords > end) throw Fault("M0 indexes a register out of bounds");
    operand.code = moved;
  };
  if (instruction.opcode->has(relative_source)) move(instruction.sources[0]);
  if (instruction.opcode->has(relative_result)) move(instruction.result);
  return instruction;
}

void compute_directly(Registers& registers, const Instruction& instruction) {
  if (const ScalarFunction function = instruction.opcode->scalar) {
    const auto& sources = instruction.sources;
    registers.write(instruction.result,
                    function(registers, registers.read(sources[0]), registers.read(sources[1])));
  } else {
    VectorExecution(registers, instruction).run();
  }
}

}  // namespace

void compute(Registers& registers, const Instruction& instruction) {
  if (instruction.opcode->has(relative_source) || instruction.opcode->has(relative_result)) {
    compute_directly(registers, with_m0_added(registers, instruction));
  } else {
    compute_directly(registers, instruction);
  }
}

}  // namespace wavefront
