#include "collectives/arithmetic/weights.hpp"

#include <bit>
#include <cmath>

#include "collectives/arithmetic/reduction.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "a weight is read from its first bytes");

bool is_float(stretto_type type) {
  return accumulator_of(type) == STRETTO_F32 || type == STRETTO_F64;
}

// These are not inlined, or the compiler could move their arithmetic out of the caller's guard.

[[gnu::noinline]] bool is_whole(const double& number) {
  return number >= -0x1p63 && number < 0x1p64 && number == std::trunc(number);
}

[[gnu::noinline]] std::uint64_t bits_in_accumulator(stretto_type type, const double& number) {
  if (type == STRETTO_F64) return std::bit_cast<std::uint64_t>(number);
  if (is_float(type)) return std::bit_cast<std::uint32_t>(static_cast<float>(number));
  return number < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(number))
                    : static_cast<std::uint64_t>(number);
}

[[gnu::noinline]] double as_number(stretto_type type, const Weight& weight) {
  return type == STRETTO_F64 ? std::bit_cast<double>(weight)
                             : std::bit_cast<float>(static_cast<std::uint32_t>(weight));
}

/// A kernel's parameter is a double, which cannot hold every integer.
template <class Unsigned>
void weigh_integers(Weight weight, const void* elements, void* products, std::size_t count) {
  for (std::size_t offset = 0; offset < count * sizeof(Unsigned); offset += sizeof(Unsigned)) {
    Unsigned value = 0;
    std::memcpy(&value, offset_by(elements, offset), sizeof value);
    value = static_cast<Unsigned>(value * static_cast<std::uint64_t>(weight));
    std::memcpy(offset_by(products, offset), &value, sizeof value);
  }
}

}  // namespace

stretto_type accumulator_of(stretto_type type) {
  const std::size_t bytes = best_kernels().sets.at(type)[STRETTO_SUM].partial_bytes;
  return bytes > type_of(type).bytes ? STRETTO_F32 : type;
}

bool can_be_weight(stretto_type type, const double& number) {
  const DefaultFloatMode mode;
  return is_float(type) || is_whole(number);
}

Weight weight_from_number(stretto_type type, const double& number) {
  const DefaultFloatMode mode;
  return Weight{bits_in_accumulator(type, number)};
}

Weight weight_from_element(stretto_type type, const void* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, type_of(type).bytes);
  if (accumulator_of(type) == type) return Weight{bits};
  float wide = 0;
  widen(best_kernels(), type, &bits, &wide, 1);
  return Weight{std::bit_cast<std::uint32_t>(wide)};
}

void weigh(stretto_type type, Weight weight, const void* elements, void* products,
           std::size_t count) {
  if (is_float(type)) {
    const DefaultFloatMode mode;
    best_kernels().sets[type][STRETTO_SUM].lift[1](elements, elements, {products}, count,
                                                   as_number(type, weight));
    return;
  }
  switch (type_of(type).bytes) {
    case 1: return weigh_integers<std::uint8_t>(weight, elements, products, count);
    case 2: return weigh_integers<std::uint16_t>(weight, elements, products, count);
    case 4: return weigh_integers<std::uint32_t>(weight, elements, products, count);
    default: return weigh_integers<std::uint64_t>(weight, elements, products, count);
  }
}

}  // namespace stretto::detail
