#include "collectives/arithmetic/reduction.hpp"
#include "stretto/types.hpp"

namespace stretto {
namespace {

template <class Bits = std::uint16_t>
Bits to_bits(stretto_type type, float value) {
  Bits bits = 0;
  detail::narrow(detail::best_kernels(), type, &value, &bits, 1);
  return bits;
}

template <class Bits>
float to_float(stretto_type type, Bits bits) {
  float value = 0;
  detail::widen(detail::best_kernels(), type, &bits, &value, 1);
  return value;
}

}  // namespace

f16::f16(float value) noexcept : bits(to_bits(STRETTO_F16, value)) {}
f16::operator float() const noexcept { return to_float(STRETTO_F16, bits); }

bf16::bf16(float value) noexcept : bits(to_bits(STRETTO_BF16, value)) {}
bf16::operator float() const noexcept { return to_float(STRETTO_BF16, bits); }

f8_e4m3::f8_e4m3(float value) noexcept : bits(to_bits<std::uint8_t>(STRETTO_F8_E4M3, value)) {}
f8_e4m3::operator float() const noexcept { return to_float(STRETTO_F8_E4M3, bits); }

f8_e5m2::f8_e5m2(float value) noexcept : bits(to_bits<std::uint8_t>(STRETTO_F8_E5M2, value)) {}
f8_e5m2::operator float() const noexcept { return to_float(STRETTO_F8_E5M2, bits); }

}  // namespace stretto
