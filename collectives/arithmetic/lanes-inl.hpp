// What happens in one vector: formats and operators. Highway includes it once for each target.
#if defined(STRETTO_LANES_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef STRETTO_LANES_INL_HPP
#undef STRETTO_LANES_INL_HPP
#else
#define STRETTO_LANES_INL_HPP
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace stretto::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A format turns `Stored` elements into `Lane`s to compute on, and back.

template <class T>
struct Plain {
  using Stored = T;
  using Lane = T;
  template <class D>
  static HWY_INLINE auto decode(D /*lanes*/, hn::Vec<D> stored) {
    return stored;
  }
  template <class D>
  static HWY_INLINE auto encode(D /*lanes*/, hn::Vec<D> value) {
    return value;
  }
};

// Vector units multiply no lanes narrower than 16 bits.
struct WidenedByte {
  using Stored = std::uint8_t;
  using Lane = std::int16_t;
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    return hn::PromoteTo(d, stored);
  }
  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> value) {
    return hn::DemoteTo(hn::Rebind<Stored, D>(), hn::And(value, hn::Set(d, 0xff)));
  }
};

// Highway's own bf16 demotion truncates in old versions.
struct Brain {
  using Stored = std::uint16_t;
  using Lane = float;
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), stored)));
  }
  // Into each lane's upper half. The only NaN that gets here is the quiet one, which stays.
  template <class D>
  static HWY_INLINE auto round(D /*lanes*/, hn::Vec<D> value) {
    const hn::RebindToUnsigned<D> du;
    const auto bits = hn::BitCast(du, value);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    return hn::Add(hn::Add(bits, hn::Set(du, 0x7fff)), odd);
  }
  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> value) {
    const auto rounded = hn::ShiftRight<16>(round(d, value));
    return hn::DemoteTo(hn::Rebind<Stored, D>(), hn::BitCast(hn::RebindToSigned<D>(), rounded));
  }
};

/// The bits of the narrow float that is nearest to the size of `value`, or to `limit` if less.
template <int FractionBits, int Bias, class D>
HWY_INLINE auto narrow_magnitude(D d, hn::Vec<D> value, float limit) {
  constexpr int dropped = 23 - FractionBits;
  const hn::RebindToSigned<D> di;
  const auto magnitude = hn::Min(hn::Abs(value), hn::Set(d, limit));
  const auto bits = hn::BitCast(di, magnitude);
  const auto odd = hn::And(hn::ShiftRight<dropped>(bits), hn::Set(di, 1));
  const auto offset = hn::Set(di, (1 << (dropped - 1)) - 1 - ((127 - Bias) << 23));
  const auto normal = hn::ShiftRight<dropped>(hn::Add(hn::Add(bits, offset), odd));
  // This float's last bit is worth the least subnormal, so a sum with it is rounded as they are.
  const auto rounder = hn::Set(di, (128 - Bias + dropped) << 23);
  const auto subnormal =
      hn::Sub(hn::BitCast(di, hn::Add(magnitude, hn::BitCast(d, rounder))), rounder);
  return hn::IfThenElse(hn::Lt(bits, hn::Set(di, (128 - Bias) << 23)), subnormal, normal);
}

/// Gives a magnitude the sign of `value`, or puts `nan` in its place.
template <class Stored, class D, class V>
HWY_INLINE auto narrow_float(D /*lanes*/, hn::Vec<D> value, V magnitude, int nan) {
  constexpr int width = 8 * sizeof(Stored);
  const hn::RebindToSigned<D> di;
  const auto sign =
      hn::And(hn::ShiftRight<32 - width>(hn::BitCast(di, value)), hn::Set(di, 1 << (width - 1)));
  return hn::DemoteTo(hn::Rebind<Stored, D>(),
                      hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), hn::Set(di, nan),
                                     hn::Or(sign, magnitude)));
}

// Without conversion instructions, Highway's f16 ignores infinities and rounding in old versions.
struct Half {
  using Stored = std::uint16_t;
  using Lane = float;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), stored));
  }
  template <class D>
  static HWY_INLINE auto encode(D /*lanes*/, hn::Vec<D> value) {
    return hn::BitCast(hn::Rebind<Stored, D>(),
                       hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
  }
#else
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::PromoteTo(di, stored);
    const auto magnitude = hn::ShiftLeft<13>(hn::And(bits, hn::Set(di, 0x7fff)));
    // Multiplying moves the exponent bias, and normalises subnormals on the way.
    const auto finite = hn::BitCast(di, hn::Mul(hn::BitCast(d, magnitude), hn::Set(d, 0x1p112F)));
    const auto value = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x7c00 << 13)), finite,
                                      hn::Or(magnitude, hn::Set(di, 0x7f800000)));
    return hn::BitCast(d, hn::Or(value, hn::ShiftLeft<31>(hn::ShiftRight<15>(bits))));
  }
  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> value) {
    // The limit has the bits of infinity.
    return narrow_float<Stored>(d, value, narrow_magnitude<10, 15>(d, value, 65536), 0x7e00);
  }
#endif
};

// The upper half of an f16.
struct E5M2 {
  using Stored = std::uint8_t;
  using Lane = float;
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    return Half::decode(d, hn::ShiftLeft<8>(hn::PromoteTo(hn::Rebind<std::uint16_t, D>(), stored)));
  }
  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> value) {
    const hn::RebindToSigned<D> di;
    const auto magnitude = hn::IfThenElse(hn::RebindMask(di, hn::IsInf(value)), hn::Set(di, 0x7c),
                                          narrow_magnitude<2, 15>(d, value, 57344));
    return narrow_float<Stored>(d, value, magnitude, 0x7e);
  }
};

struct E4M3 {
  using Stored = std::uint8_t;
  using Lane = float;
  // In the places of an f16's fields, its own are worth 256 times less.
  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    const hn::Rebind<std::uint16_t, D> halves;
    const auto bits = hn::PromoteTo(halves, stored);
    // Adding the sign to itself moves it one place up. Only a NaN's seven ones carry into bit 7.
    const auto moved = hn::ShiftLeft<7>(hn::Add(bits, hn::And(bits, hn::Set(halves, 0x80))));
    const auto carried = hn::Add(hn::And(bits, hn::Set(halves, 0x7f)), hn::Set(halves, 1));
    const auto nan = hn::ShiftLeft<7>(hn::And(carried, hn::Set(halves, 0x80)));
    return hn::Mul(Half::decode(d, hn::Or(moved, nan)), hn::Set(d, 256));
  }
  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> value) {
    return narrow_float<Stored>(d, value, narrow_magnitude<3, 7>(d, value, 448), 0x7f);
  }
};

template <class D>
inline constexpr bool is_float = hwy::IsFloat<hn::TFromD<D>>();

// Processors and compilers differ in which NaN they pass on, so every result gets the same one.
template <class D, class Mask>
HWY_INLINE hn::Vec<D> nan_where(D d, Mask mask, hn::Vec<D> value) {
  return hn::IfThenElse(mask, hn::Set(d, std::numeric_limits<hn::TFromD<D>>::quiet_NaN()), value);
}

template <class D>
HWY_INLINE hn::Vec<D> canonical(D d, hn::Vec<D> value) {
  if constexpr (is_float<D>) {
    return nan_where(d, hn::IsNaN(value), value);
  } else {
    return value;
  }
}

enum class Op {
  left,
  scale,
  sum,
  mean,
  product,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  truth,
  logical_and,
  logical_or,
  logical_xor,
};

template <Op Which, class D, class V = hn::Vec<D>>
HWY_INLINE V extreme(D d, V a, V b) {
  const V value = Which == Op::min ? hn::Min(a, b) : hn::Max(a, b);
  if constexpr (is_float<D>) {
    // Equal values differ at most in the sign of zero.
    const V tie = Which == Op::min ? hn::Or(a, b) : hn::And(a, b);
    return nan_where(d, hn::Or(hn::IsNaN(a), hn::IsNaN(b)),
                     hn::IfThenElse(hn::Eq(a, b), tie, value));
  } else {
    return value;
  }
}

template <class D>
HWY_INLINE hn::Vec<D> truth(D d, hn::Vec<D> value) {
  return hn::IfThenZeroElse(hn::Eq(value, hn::Zero(d)), hn::Set(d, 1));
}

template <Op Which, class D, class V = hn::Vec<D>>
HWY_INLINE V compute(D d, V a, [[maybe_unused]] V b, [[maybe_unused]] V parameter) {
  if constexpr (Which == Op::left) return a;
  if constexpr (Which == Op::scale) return canonical(d, hn::Mul(a, parameter));
  if constexpr (Which == Op::sum) return canonical(d, hn::Add(a, b));
  if constexpr (Which == Op::mean) return canonical(d, hn::Div(hn::Add(a, b), parameter));
  if constexpr (Which == Op::product) return canonical(d, hn::Mul(a, b));
  if constexpr (Which == Op::min || Which == Op::max) return extreme<Which>(d, a, b);
  if constexpr (Which == Op::bit_and) return hn::And(a, b);
  if constexpr (Which == Op::bit_or) return hn::Or(a, b);
  if constexpr (Which == Op::bit_xor) return hn::Xor(a, b);
  if constexpr (Which == Op::truth) return truth(d, a);
  if constexpr (Which == Op::logical_and) return hn::And(truth(d, a), truth(d, b));
  if constexpr (Which == Op::logical_or) return truth(d, hn::Or(a, b));
  if constexpr (Which == Op::logical_xor) return hn::Xor(truth(d, a), truth(d, b));
}

}  // namespace stretto::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
