#include "collectives/arithmetic/reduction.hpp"
#include "stretto/types.hpp"

namespace stretto {
namespace {

std::uint16_t to_bits(stretto_type type, float value) {
  std::uint16_t bits = 0;
  detail::narrow(detail::best_kernels(), type, &value, &bits, 1);
  return bits;
}

float to_float(stretto_type type, std::uint16_t bits) {
  float value = 0;
  detail::widen(detail::best_kernels(), type, &bits, &value, 1);
  return value;
}

}  // namespace

f16::f16(float value) noexcept : bits(to_bits(STRETTO_F16, value)) {}
f16::operator float() const noexcept { return to_float(STRETTO_F16, bits); }

bf16::bf16(float value) noexcept : bits(to_bits(STRETTO_BF16, value)) {}
bf16::operator float() const noexcept { return to_float(STRETTO_BF16, bits); }

}  // namespace stretto
