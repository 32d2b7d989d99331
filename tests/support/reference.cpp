#include "tests/support/reference.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tests/support/types.hpp"

namespace test {
namespace {

struct HalfFormat {
  int fraction_bits;
  int bias;

  explicit HalfFormat(stretto_type type)
      : fraction_bits(type == STRETTO_F16 ? 10 : 7), bias(type == STRETTO_F16 ? 15 : 127) {}
  [[nodiscard]] int infinity() const { return (2 * bias + 1) << fraction_bits; }
};

template <class T>
constexpr bool is_half = std::is_same_v<T, stretto::f16> || std::is_same_v<T, stretto::bf16>;
template <class T>
constexpr bool is_f8 = std::is_same_v<T, stretto::f8_e4m3> || std::is_same_v<T, stretto::f8_e5m2>;

/// The finite values of an 8-bit float from 0 up, which is the order of their bits.
const std::vector<float>& f8_values(stretto_type type) {
  const auto count_up = [](float step, int steps_in_octave, float largest) {
    std::vector<float> values{0};
    while (values.back() < largest) {
      if (values.back() == static_cast<float>(2 * steps_in_octave) * step) step *= 2;
      values.push_back(values.back() + step);
    }
    return values;
  };
  static const std::vector<float> e4m3 = count_up(0x1p-9F, 8, 448);
  static const std::vector<float> e5m2 = count_up(0x1p-16F, 4, 57344);
  return type == STRETTO_F8_E4M3 ? e4m3 : e5m2;
}

template <class T>
auto widened(stretto_type type, T stored) {
  if constexpr (is_half<T>) {
    return decode_half(type, stored.bits);
  } else if constexpr (is_f8<T>) {
    return decode_f8(type, stored.bits);
  } else {
    return stored;
  }
}

template <class T, class Wide>
T narrowed(stretto_type type, Wide value) {
  if constexpr (is_half<T>) {
    return std::bit_cast<T>(encode_half(type, value));
  } else if constexpr (is_f8<T>) {
    return std::bit_cast<T>(encode_f8(type, value));
  } else {
    return value;
  }
}

template <class Wide>
Wide from_number(double number) {
  if constexpr (std::is_integral_v<Wide>) {
    return static_cast<Wide>(static_cast<std::int64_t>(number));
  } else {
    return static_cast<Wide>(number);
  }
}

template <class T>
T combine_floats(stretto_op op, T a, T b) {
  if (op == STRETTO_PRODUCT) return a * b;
  if (op != STRETTO_MIN && op != STRETTO_MAX) return a + b;
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<T>::quiet_NaN();
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  return a_is_lower == (op == STRETTO_MIN) ? a : b;
}

template <class T>
T combine_integers(stretto_op op, T a, T b) {
  const auto wide = [](T value) { return static_cast<std::uint64_t>(value); };
  switch (op) {
    case STRETTO_AVERAGE:
    case STRETTO_WEIGHTED_SUM:
    case STRETTO_WEIGHTED_SUM_AT:
    case STRETTO_SUM: return static_cast<T>(wide(a) + wide(b));
    case STRETTO_PRODUCT: return static_cast<T>(wide(a) * wide(b));
    case STRETTO_MIN: return std::min(a, b);
    case STRETTO_MAX: return std::max(a, b);
    case STRETTO_BIT_AND: return static_cast<T>(wide(a) & wide(b));
    case STRETTO_BIT_OR: return static_cast<T>(wide(a) | wide(b));
    case STRETTO_BIT_XOR: return static_cast<T>(wide(a) ^ wide(b));
    case STRETTO_LOGICAL_AND: return static_cast<T>(a != 0 && b != 0);
    case STRETTO_LOGICAL_OR: return static_cast<T>(a != 0 || b != 0);
    default: return static_cast<T>((a != 0) != (b != 0));
  }
}

/// Holds bool without std::vector<bool>.
template <class T>
struct Value {
  T value;
};

template <class T>
auto to_accumulator(stretto_type type, stretto::Operator op, T stored, std::size_t rank = 0) {
  const auto value = widened(type, stored);
  using Wide = std::remove_const_t<decltype(value)>;
  if constexpr (std::is_arithmetic_v<Wide>) {
    const bool is_weighted = op.code == STRETTO_WEIGHTED_SUM || op.code == STRETTO_WEIGHTED_SUM_AT;
    auto factor = from_number<Wide>(is_weighted ? weight_of(op, rank) : op.factor);
    if (op.code == STRETTO_WEIGHTED_SUM_AT) factor = widened(type, narrowed<T>(type, factor));
    if constexpr (std::is_floating_point_v<Wide>) {
      return value * factor;
    } else {
      if (is_weighted) return combine_integers(STRETTO_PRODUCT, value, factor);
      return op.code >= STRETTO_LOGICAL_AND ? static_cast<Wide>(value != 0) : value;
    }
  } else {
    return value;
  }
}

template <class T>
Bytes evaluate(stretto_type type, stretto::Operator op, std::span<const Bytes> operands,
               bool is_scan) {
  using Wide = decltype(to_accumulator(type, op, T{}));
  const auto combine = [op](Value<Wide> a, Value<Wide> b) -> Value<Wide> {
    if constexpr (std::is_floating_point_v<Wide>) {
      return {combine_floats(op.code, a.value, b.value)};
    } else if constexpr (std::is_integral_v<Wide>) {
      return {combine_integers(op.code, a.value, b.value)};
    } else {
      return {tangle(a.value, b.value)};
    }
  };
  Bytes result(operands[0].size());
  std::vector<Value<Wide>> values(operands.size());
  for (std::size_t offset = 0; offset < result.size(); offset += sizeof(T)) {
    T stored{};
    for (std::size_t rank = 0; rank < operands.size(); ++rank) {
      std::memcpy(&stored, &operands[rank][offset], sizeof(T));
      values[rank] = {to_accumulator(type, op, stored, rank)};
    }
    if (is_scan) promised_scan(values, combine);
    Wide total = is_scan ? values.back().value : promised_tree(values, combine).value;
    if constexpr (std::is_floating_point_v<Wide>) {
      if (op.code == STRETTO_AVERAGE) total /= static_cast<Wide>(operands.size());
      if (std::isnan(total)) total = std::numeric_limits<Wide>::quiet_NaN();
    } else if constexpr (std::is_integral_v<Wide>) {
      using Widest = std::conditional_t<std::is_signed_v<Wide>, std::int64_t, std::uint64_t>;
      if (op.code == STRETTO_AVERAGE)
        total = static_cast<Wide>(total / static_cast<Widest>(operands.size()));
    }
    stored = narrowed<T>(type, total);
    std::memcpy(&result[offset], &stored, sizeof(T));
  }
  return result;
}

/// Three in four lie within a few powers of two, where rounding shows the order of a sum.
template <class Bits>
Bits random_float(std::uint64_t random, int fraction_bits) {
  constexpr int width = 8 * sizeof(Bits);
  const std::uint64_t sign = std::uint64_t{1} << (width - 1);
  const std::uint64_t fraction = (std::uint64_t{1} << fraction_bits) - 1;
  const std::uint64_t infinity = (sign - 1) & ~fraction;
  const std::uint64_t one = infinity >> 1 & ~fraction;
  const std::uint64_t bits = mix(random);
  const std::array<std::uint64_t, 8> rare{
      0, 0, 0, bits & fraction, infinity, infinity - 1, infinity | (bits & fraction), bits};
  const std::uint64_t near_one =
      one + (((random >> 8) % 8 - 4) << fraction_bits) + (bits & fraction);
  return static_cast<Bits>((bits & sign) | (random % 32 < 8 ? rare[random % 8] : near_one));
}

template <class T>
T random_element(std::uint64_t random) {
  if constexpr (std::is_same_v<T, bool>) {
    return random % 2 == 1;
  } else if constexpr (std::is_integral_v<T>) {
    const std::array<T, 4> rare{0, 0, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    return random % 16 < 4 ? rare[random % 4] : static_cast<T>(mix(random));
  } else if constexpr (is_half<T>) {
    return std::bit_cast<T>(
        random_float<std::uint16_t>(random, std::is_same_v<T, stretto::f16> ? 10 : 7));
  } else if constexpr (is_f8<T>) {
    return std::bit_cast<T>(static_cast<std::uint8_t>(random));
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<T>(random_float<std::uint32_t>(random, 23));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<T>(random_float<std::uint64_t>(random, 52));
  } else {
    const auto word = [&](int shift) { return static_cast<std::uint32_t>(random >> shift); };
    return {word(0), word(16), word(32)};
  }
}

}  // namespace

std::uint64_t mix(std::uint64_t value) {
  for (int round = 0; round < 2; ++round) {
    value = (value ^ value >> 29 ^ 0x632be59bd9b4e019) * 0x9e3779b97f4a7c15;
  }
  return value ^ value >> 32;
}

float decode_half(stretto_type type, std::uint16_t bits) {
  const HalfFormat format(type);
  const int magnitude = bits & 0x7fff;
  if (magnitude > format.infinity()) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = std::max(magnitude >> format.fraction_bits, 1);
  const int units = magnitude - ((exponent - 1) << format.fraction_bits);
  const float value =
      magnitude == format.infinity()
          ? std::numeric_limits<float>::infinity()
          : std::ldexp(static_cast<float>(units), exponent - format.bias - format.fraction_bits);
  return bits >= 0x8000 ? -value : value;
}

std::uint16_t encode_half(stretto_type type, float value) {
  const HalfFormat format(type);
  if (std::isnan(value))
    return static_cast<std::uint16_t>(format.infinity() | 1 << (format.fraction_bits - 1));
  int magnitude = format.infinity();
  if (std::isfinite(value)) {
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + format.bias, 1);
    const double units = std::nearbyint(std::ldexp(static_cast<double>(std::fabs(value)),
                                                   format.fraction_bits + format.bias - exponent));
    magnitude =
        std::min(magnitude, static_cast<int>(units) + ((exponent - 1) << format.fraction_bits));
  }
  return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
}

float decode_f8(stretto_type type, std::uint8_t bits) {
  const std::vector<float>& values = f8_values(type);
  const std::size_t index = bits & 0x7f;
  const bool is_infinite = type == STRETTO_F8_E5M2 && index == values.size();
  if (index >= values.size() && !is_infinite) return std::numeric_limits<float>::quiet_NaN();
  const float size = is_infinite ? std::numeric_limits<float>::infinity() : values[index];
  return bits >= 0x80 ? -size : size;
}

std::uint8_t encode_f8(stretto_type type, float value) {
  if (std::isnan(value)) return type == STRETTO_F8_E4M3 ? 0x7f : 0x7e;
  const std::vector<float>& values = f8_values(type);
  const float size = std::min(std::fabs(value), values.back());
  std::size_t index = std::ranges::lower_bound(values, size) - values.begin();
  if (index != 0) {
    const float tie = (values[index - 1] + values[index]) / 2;
    if (size < tie || (size == tie && index % 2 == 1)) --index;
  }
  if (type == STRETTO_F8_E5M2 && std::isinf(value)) index = values.size();
  return static_cast<std::uint8_t>(index | (std::signbit(value) ? 0x80 : 0));
}

std::size_t size_of(stretto_type type) {
  return with_type(type, [](auto element) { return sizeof element; });
}

std::vector<stretto_type> all_types() {
  std::vector<stretto_type> types;
  for (int code = 0; code <= STRETTO_F8_E5M2; ++code)
    types.push_back(static_cast<stretto_type>(code));
  return types;
}

std::vector<stretto::Operator> operators_for(stretto_type type) {
  using namespace stretto;
  if (type == STRETTO_OPAQUE) return {user_op};
  if (type >= STRETTO_F16) return {sum, product, min, max, average, scaled_sum(0.3)};
  std::vector ops{sum,    product, min,         max,        bit_and,
                  bit_or, bit_xor, logical_and, logical_or, logical_xor};
  if (type != STRETTO_BOOL) ops.push_back(average);
  return ops;
}

std::vector<stretto::Operator> weighted_sums_for(stretto_type type) {
  if (type == STRETTO_OPAQUE || type == STRETTO_BOOL) return {};
  const double factor = type >= STRETTO_F16 ? 0.3 : 0x12345678'9abcd;
  return {{STRETTO_WEIGHTED_SUM, factor}, {STRETTO_WEIGHTED_SUM_AT, factor}};
}

double weight_of(stretto::Operator op, std::size_t rank) {
  return op.factor * std::array{3, -1, 2, 1, 0, -2, 4}[rank % 7];
}

Bytes weight_element(stretto_type type, stretto::Operator op, std::size_t rank) {
  Bytes bytes(size_of(type));
  with_type(type, [&]<class T>(T element) {
    using Wide = decltype(widened(type, element));
    if constexpr (std::is_arithmetic_v<Wide>)
      element = narrowed<T>(type, from_number<Wide>(weight_of(op, rank)));
    std::memcpy(bytes.data(), &element, sizeof element);
  });
  return bytes;
}

namespace {

template <class Draw>
Bytes draw_elements(std::size_t count, std::uint64_t seed, Draw draw) {
  constexpr std::size_t element_bytes = sizeof(decltype(draw(seed)));
  Bytes bytes(count * element_bytes);
  const std::uint64_t start = mix(seed);
  for (std::size_t i = 0; i < count; ++i) {
    const auto element = draw(mix(start + i));
    std::memcpy(&bytes[i * element_bytes], &element, element_bytes);
  }
  return bytes;
}

}  // namespace

Bytes random_elements(stretto_type type, std::size_t count, std::uint64_t seed) {
  return with_type(type, [&]<class T>(T) {
    return draw_elements(count, seed,
                         [](std::uint64_t random) { return random_element<T>(random); });
  });
}

Bytes small_whole_floats(stretto_type type, std::size_t count, std::uint64_t seed) {
  const auto whole = [](std::uint64_t random) { return static_cast<float>(random % 4) - 1; };
  if (type == STRETTO_F32) return draw_elements(count, seed, whole);
  if (type == STRETTO_F64) {
    return draw_elements(count, seed,
                         [&](std::uint64_t random) -> double { return whole(random); });
  }
  if (size_of(type) == 1) {
    return draw_elements(count, seed,
                         [&](std::uint64_t random) { return encode_f8(type, whole(random)); });
  }
  return draw_elements(count, seed,
                       [&](std::uint64_t random) { return encode_half(type, whole(random)); });
}

Bytes reference_reduce(stretto_type type, stretto::Operator op, std::span<const Bytes> operands) {
  return with_type(type, [&]<class T>(T) { return evaluate<T>(type, op, operands, false); });
}

Bytes reference_scan(stretto_type type, stretto::Operator op, std::span<const Bytes> operands) {
  return with_type(type, [&]<class T>(T) { return evaluate<T>(type, op, operands, true); });
}

}  // namespace test
