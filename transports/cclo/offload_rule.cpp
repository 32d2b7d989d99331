#include "transports/cclo/offload_rule.hpp"

#include <cstring>

#include "support/bytes.hpp"
#include "support/codes/kinds.hpp"

namespace stretto::detail::fpga {
namespace {

using cclo::Function;

/// Finite, and either zero or with at least `lowest_exponent` in that field. -0 only if allowed.
template <class Bits, unsigned FractionBits>
bool are_plain_floats(const void* elements, std::size_t bytes, Bits lowest_exponent,
                      bool allows_minus_zero) {
  constexpr Bits magnitude_mask = static_cast<Bits>(~Bits{0}) >> 1;
  constexpr Bits top_exponent = magnitude_mask >> FractionBits;
  const Bits zero_mask = allows_minus_zero ? magnitude_mask : static_cast<Bits>(~Bits{0});
  unsigned odd_ones = 0;
  for (std::size_t offset = 0; offset < bytes; offset += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, offset_by(elements, offset), sizeof bits);
    const Bits exponent = (bits & magnitude_mask) >> FractionBits;
    odd_ones |=
        ((bits & zero_mask) != 0) & ((exponent < lowest_exponent) | (exponent == top_exponent));
  }
  return odd_ones == 0;
}

std::optional<Opcode> opcode_for(unsigned kind) {
  switch (kind) {
    case STRETTO_BCAST: return Opcode::bcast;
    case STRETTO_SCATTER: return Opcode::scatter;
    case STRETTO_GATHER: return Opcode::gather;
    case STRETTO_ALL_GATHER: return Opcode::all_gather;
    case STRETTO_REDUCE: return Opcode::reduce;
    case STRETTO_REDUCE_SCATTER: return Opcode::reduce_scatter;
    case STRETTO_ALL_REDUCE: return Opcode::all_reduce;
    default: return std::nullopt;
  }
}

}  // namespace

EngineCall OffloadRule::make_call(const Engine& engine) const {
  return {.opcode = opcode,
          .function = static_cast<std::uint32_t>(function),
          .arithmetic = engine.record_of(arithmetic),
          .compression = arithmetic == Arithmetic::narrowed_f32 ? cclo::narrow_wire : 0};
}

std::optional<OffloadRule> reduction_for(Opcode opcode, unsigned type, unsigned op, int ranks,
                                         bool any_order) {
  if (op != STRETTO_SUM && op != STRETTO_MAX) return std::nullopt;
  const bool is_sum = op == STRETTO_SUM;
  const auto rule_if = [&](bool is_allowed, Arithmetic arithmetic, std::size_t bytes) {
    const OffloadRule rule{opcode, arithmetic, is_sum ? Function::sum : Function::max, bytes};
    return is_allowed ? std::optional(rule) : std::nullopt;
  };
  // Two floats have one sum, whichever comes first.
  const bool is_order_free = any_order || !is_sum || ranks == 2;
  switch (type) {
    case STRETTO_I32: return rule_if(true, Arithmetic::i32, 4);
    case STRETTO_I64: return rule_if(true, Arithmetic::i64, 8);
    case STRETTO_U32: return rule_if(is_sum, Arithmetic::i32, 4);
    case STRETTO_U64: return rule_if(is_sum, Arithmetic::i64, 8);
    case STRETTO_F16: return rule_if(any_order || !is_sum, Arithmetic::f16, 2);
    case STRETTO_F32: return rule_if(is_order_free, Arithmetic::f32, 4);
    case STRETTO_F64: return rule_if(is_order_free, Arithmetic::f64, 8);
    default: return std::nullopt;
  }
}

std::optional<OffloadRule> rule_for(const stretto_collective& collective, int ranks,
                                    bool any_order) {
  const stretto_signature& signature = collective.signature;
  const std::optional<Opcode> opcode = opcode_for(signature.kind);
  const bool wants_another =
      collective.algorithm != nullptr && std::strcmp(collective.algorithm, engine_algorithm) != 0;
  if (!opcode || collective.count == 0 || wants_another) return std::nullopt;
  const bool reduces = kind_of(signature.kind).has(detail::Kind::reduces);
  const bool is_compressed = signature.type == STRETTO_F32 &&
                             (signature.wire == STRETTO_F16 || signature.wire == STRETTO_BF16);
  if (!is_compressed || collective.element_bytes != sizeof(float)) {
    return reduces ? reduction_for(*opcode, signature.wire, signature.op, ranks, any_order)
                   : OffloadRule{*opcode};
  }
  // In the other calls the engine would leave a rank's own block unrounded.
  if (!any_order || signature.wire != STRETTO_F16 || (!reduces && opcode != Opcode::bcast)) {
    return std::nullopt;
  }
  std::optional<OffloadRule> rule =
      reduction_for(*opcode, STRETTO_F32, reduces ? signature.op : +STRETTO_SUM, ranks, any_order);
  if (rule) rule->arithmetic = Arithmetic::narrowed_f32;
  return rule;
}

bool are_plain(const OffloadRule& rule, const void* elements, std::size_t bytes) {
  // Operands whose last place is worth a normal number have no subnormal sum.
  const bool is_sum = rule.function == Function::sum;
  switch (rule.arithmetic) {
    case Arithmetic::f16:
      return are_plain_floats<std::uint16_t, 10>(elements, bytes, is_sum ? 0 : 1, is_sum);
    case Arithmetic::narrowed_f32:
      return are_plain_floats<std::uint32_t, 23>(elements, bytes, 0, is_sum);
    case Arithmetic::f32:
      return are_plain_floats<std::uint32_t, 23>(elements, bytes, is_sum ? 24 : 1, is_sum);
    case Arithmetic::f64:
      return are_plain_floats<std::uint64_t, 52>(elements, bytes, is_sum ? 53 : 1, is_sum);
    default: return true;
  }
}

}  // namespace stretto::detail::fpga
