#include <functional>

#include "workloads/wavefront/isa/float_math.hpp"

namespace wavefront {
namespace {

constexpr auto unchanged = [](auto a) { return a; };
constexpr auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto fixed = [](auto a, auto b, auto c) { return fix_division(a, b, c); };

/// The numbers of the instructions that all three precisions have.
struct Numbers {
  u32 compare, classify, add, mul, min, max, fma, ldexp, div_fixup;
  u32 trunc, ceil, rndne, floor, fract, frexp_mant, frexp_exp, rcp, rsq, sqrt;
};

constexpr Numbers half_numbers = {.compare = 0x20,
                                  .classify = 0x14,
                                  .add = 287,
                                  .mul = 290,
                                  .min = 302,
                                  .max = 301,
                                  .fma = 494,
                                  .ldexp = 307,
                                  .div_fixup = 495,
                                  .trunc = 390,
                                  .ceil = 389,
                                  .rndne = 391,
                                  .floor = 388,
                                  .fract = 392,
                                  .frexp_mant = 386,
                                  .frexp_exp = 387,
                                  .rcp = 381,
                                  .rsq = 383,
                                  .sqrt = 382};
constexpr Numbers single_numbers = {.compare = 0x40,
                                    .classify = 0x10,
                                    .add = 257,
                                    .mul = 261,
                                    .min = 266,
                                    .max = 267,
                                    .fma = 459,
                                    .ldexp = 648,
                                    .div_fixup = 478,
                                    .trunc = 348,
                                    .ceil = 349,
                                    .rndne = 350,
                                    .floor = 351,
                                    .fract = 347,
                                    .frexp_mant = 372,
                                    .frexp_exp = 371,
                                    .rcp = 354,
                                    .rsq = 356,
                                    .sqrt = 359};
constexpr Numbers double_numbers = {.compare = 0x60,
                                    .classify = 0x12,
                                    .add = 640,
                                    .mul = 641,
                                    .min = 642,
                                    .max = 643,
                                    .fma = 460,
                                    .ldexp = 644,
                                    .div_fixup = 479,
                                    .trunc = 343,
                                    .ceil = 344,
                                    .rndne = 345,
                                    .floor = 346,
                                    .fract = 370,
                                    .frexp_mant = 369,
                                    .frexp_exp = 368,
                                    .rcp = 357,
                                    .rsq = 358,
                                    .sqrt = 360};

/// The hardware's approximations are computed in f64 here. In f32 they have no denormals.
template <class Function>
constexpr auto approximation(Function /*function*/) {
  return []<class T>(T a) -> T {
    if constexpr (std::is_same_v<T, f32>) return flushed(static_cast<f32>(Function()(flushed(a))));
    return static_cast<T>(Function()(a));
  };
}

constexpr auto reciprocal = approximation([](f64 a) { return 1 / a; });

template <class T>
void add_float_comparisons(const VectorRows& rows, u32 first) {
  const auto both = [&]<class Test>(u32 index, const char* name, const char* opposite, Test test) {
    rows.compare<bool(T, T)>(first + index, name, test);
    rows.compare<bool(T, T)>(first + 15 - index, opposite,
                             [](auto a, auto b) { return !Test()(a, b); });
  };
  both(0, "f", "tru", [](auto, auto) { return false; });
  both(1, "lt", "nlt", std::less<>());
  both(2, "eq", "neq", std::equal_to<>());
  both(3, "le", "nle", std::less_equal<>());
  both(4, "gt", "ngt", std::greater<>());
  both(5, "lg", "nlg", [](auto a, auto b) { return std::islessgreater(a, b); });
  both(6, "ge", "nge", std::greater_equal<>());
  both(7, "o", "u", [](auto a, auto b) { return !std::isunordered(a, b); });
}

template <class T, u32 exponent_bits, u32 fraction_bits>
void add_precision(const VectorRows& rows, const Numbers& at) {
  constexpr bool is_half = std::is_same_v<T, f16>;
  using Value = std::conditional_t<is_half, f64, T>;
  using Exponent = std::conditional_t<is_half, i16, i32>;
  add_float_comparisons<T>(rows, at.compare);
  rows.compare<bool(Raw<T>, u32)>(
      at.classify, "class",
      [](u64 bits, u32 classes) {
        return is_in_class<exponent_bits, fraction_bits>(bits, classes);
      },
      1, keeps_denormals);
  rows.add<T(T, T)>(at.add, "add", std::plus<>());
  rows.add<T(T, T)>(at.mul, "mul", std::multiplies<>());
  rows.add<T(T, T)>(at.min, "min", [](Value a, Value b) { return float_min(a, b); });
  rows.add<T(T, T)>(at.max, "max", [](Value a, Value b) { return float_max(a, b); });
  rows.add<T(T, T, T)>(at.fma, "fma", fused);
  rows.add<T(T, T, T)>(at.div_fixup, "div_fixup", fixed);
  rows.add<T(T, i32)>(at.ldexp, "ldexp", [](Value a, Exponent b) { return std::ldexp(a, b); });
  rows.add<T(T)>(at.trunc, "trunc", [](Value a) { return std::trunc(a); });
  rows.add<T(T)>(at.ceil, "ceil", [](Value a) { return std::ceil(a); });
  rows.add<T(T)>(at.rndne, "rndne", [](Value a) { return std::rint(a); });
  rows.add<T(T)>(at.floor, "floor", [](Value a) { return std::floor(a); });
  rows.add<T(T)>(at.fract, "fract", [](Value a) {
    return std::min<Value>(a - std::floor(a), 1 - Value{0.5} / (u64{1} << fraction_bits));
  });
  rows.add<T(T)>(at.frexp_mant, "frexp_mant", [](Value a) {
    int exponent = 0;
    return std::frexp(a, &exponent);
  });
  rows.add<Exponent(T)>(at.frexp_exp, is_half ? "frexp_exp_i16" : "frexp_exp_i32", [](Value a) {
    return a == 0 || !std::isfinite(a) ? 0 : std::ilogb(a) + 1;
  });
  rows.add<T(T)>(at.rcp, "rcp", reciprocal);
  rows.add<T(T)>(at.rsq, "rsq", approximation([](f64 a) { return 1 / std::sqrt(a); }));
  rows.add<T(T)>(at.sqrt, "sqrt", approximation([](f64 a) { return std::sqrt(a); }));
}

struct NarrowNumbers {
  u32 sub, mac, mad, exp, log, sin;
};

template <class T>
void add_narrow_precision(const VectorRows& rows, const NarrowNumbers& at) {
  constexpr auto multiply_add = [](auto a, auto b, auto c) { return unfused(a, b, c); };
  rows.add<T(T, T)>(at.sub, "sub", std::minus<>());
  rows.add<T(T, T)>(at.sub + 1, "subrev", [](auto a, auto b) { return b - a; });
  rows.add<T(T, T, T)>(at.mad, "mad", multiply_add, keeps_denormals);
  rows.add<T(T, T, T)>(at.mac, "mac", multiply_add, keeps_denormals | accumulates);
  rows.add<T(T, T, T)>(at.mac + 1, "madmk", multiply_add, keeps_denormals | literal_factor);
  rows.add<T(T, T, T)>(at.mac + 2, "madak", multiply_add, keeps_denormals | literal_addend);
  rows.add<T(T)>(at.exp, "exp", approximation([](f64 a) { return std::exp2(a); }));
  rows.add<T(T)>(at.log, "log", approximation([](f64 a) { return std::log2(a); }));
  rows.add<T(T)>(at.sin, "sin", approximation([](f64 a) { return sine_of_turns(a); }));
  rows.add<T(T)>(at.sin + 1, "cos", approximation([](f64 a) { return cosine_of_turns(a); }));
}

template <class T>
void add_division(const VectorRows& rows, u32 scale) {
  rows.add<Flagged<T>(T, T, T)>(scale, "div_scale",
                                [](T a, T b, T c) { return scale_for_division(a, b, c); });
  rows.add<T(T, T, T, bool)>(
      scale + 2, "div_fmas",
      [](T a, T b, T c, bool is_scaled) { return finish_division(a, b, c, is_scaled); },
      keeps_denormals);
}

void add_single_precision(const VectorRows& rows) {
  using Three = f32(f32, f32, f32);
  rows.add<f32(f32, f32)>(260, "mul_legacy",
                          [](f32 a, f32 b) { return a == 0 || b == 0 ? 0 : a * b; });
  rows.add<Three>(448, "mad_legacy", [](f32 a, f32 b, f32 c) {
    return a == 0 || b == 0 ? unfused(0, 0, c) : unfused(a, b, c);
  });
  rows.add<f32(f32)>(355, "rcp_iflag", reciprocal);
  rows.add<Three>(464, "min3", [](f32 a, f32 b, f32 c) { return float_min(float_min(a, b), c); });
  rows.add<Three>(467, "max3", [](f32 a, f32 b, f32 c) { return float_max(float_max(a, b), c); });
  rows.add<Three>(470, "med3", [](f32 a, f32 b, f32 c) { return float_median(a, b, c); });
}

template <class Integer>
constexpr auto truncated = [](f64 a) { return to_integer<Integer>(a); };

template <u32 index>
constexpr auto byte_of = [](u32 a) { return static_cast<f32>(field(a, 8 * index, 8)); };

template <class Integer>
constexpr auto normalised_pair = [](f64 a, f64 b) {
  const auto normalised = [](f64 value) -> u32 {
    const f64 unit = std::clamp(value, std::is_signed_v<Integer> ? -1. : 0., 1.);
    return static_cast<u16>(
        to_integer<Integer>(std::rint(unit * std::numeric_limits<Integer>::max())));
  };
  return normalised(a) | normalised(b) << 16;
};

void add_conversions(const VectorRows& rows) {
  constexpr auto to_single = [](auto a) { return static_cast<f32>(a); };
  rows.add<i32(f64)>(323, "cvt_i32_f64", truncated<i32>);
  rows.add<u32(f64)>(341, "cvt_u32_f64", truncated<u32>);
  rows.add<i32(f32)>(328, "cvt_i32_f32", truncated<i32>);
  rows.add<u32(f32)>(327, "cvt_u32_f32", truncated<u32>);
  rows.add<i16(f16)>(380, "cvt_i16_f16", truncated<i16>);
  rows.add<u16(f16)>(379, "cvt_u16_f16", truncated<u16>);
  rows.add<i32(f32)>(332, "cvt_rpi_i32_f32",
                     [](f64 a) { return to_integer<i32>(std::floor(a + 0.5)); });
  rows.add<i32(f32)>(333, "cvt_flr_i32_f32", [](f64 a) { return to_integer<i32>(std::floor(a)); });
  rows.add<f64(i32)>(324, "cvt_f64_i32", unchanged);
  rows.add<f64(u32)>(342, "cvt_f64_u32", unchanged);
  rows.add<f64(f32)>(336, "cvt_f64_f32", unchanged);
  rows.add<f32(i32)>(325, "cvt_f32_i32", to_single);
  rows.add<f32(u32)>(326, "cvt_f32_u32", to_single);
  rows.add<f32(f16)>(331, "cvt_f32_f16", to_single);
  rows.add<f32(f64)>(335, "cvt_f32_f64", to_single);
  rows.add<f16(f32)>(330, "cvt_f16_f32", unchanged);
  rows.add<f16(u16)>(377, "cvt_f16_u16", unchanged);
  rows.add<f16(i16)>(378, "cvt_f16_i16", unchanged);
  rows.add<f32(u32)>(334, "cvt_off_f32_i4",
                     [](u32 a) { return static_cast<f32>(sign_extend(a, 4)) / 16; });
  rows.add<f32(u32)>(337, "cvt_f32_ubyte0", byte_of<0>);
  rows.add<f32(u32)>(338, "cvt_f32_ubyte1", byte_of<1>);
  rows.add<f32(u32)>(339, "cvt_f32_ubyte2", byte_of<2>);
  rows.add<f32(u32)>(340, "cvt_f32_ubyte3", byte_of<3>);
  rows.add<u32(f32, u32, u32)>(477, "cvt_pk_u8_f32", [](f32 a, u32 index, u32 bytes) {
    const u32 low = 8 * (index % 4);
    return (bytes & ~(0xFFU << low)) | u32{to_integer<u8>(std::rint(a))} << low;
  });
  rows.add<u32(f32, f32)>(660, "cvt_pknorm_i16_f32", normalised_pair<i16>);
  rows.add<u32(f32, f32)>(661, "cvt_pknorm_u16_f32", normalised_pair<u16>);
  rows.add<u32(f32, f32)>(662, "cvt_pkrtz_f16_f32", [](f32 a, f32 b) {
    return to_half(a, true) | u32{to_half(b, true)} << 16;
  });
}

}  // namespace

void add_float_opcodes(OpcodeTable& table) {
  const VectorRows halves(table, "_f16");
  const VectorRows singles(table, "_f32");
  const VectorRows doubles(table, "_f64");
  add_precision<f16, 5, 10>(halves, half_numbers);
  add_precision<f32, 8, 23>(singles, single_numbers);
  add_precision<f64, 11, 52>(doubles, double_numbers);
  add_narrow_precision<f16>(
      halves, {.sub = 288, .mac = 291, .mad = 490, .exp = 385, .log = 384, .sin = 393});
  add_narrow_precision<f32>(
      singles, {.sub = 258, .mac = 278, .mad = 449, .exp = 352, .log = 353, .sin = 361});
  add_division<f32>(singles, 480);
  add_division<f64>(doubles, 481);
  add_single_precision(singles);
  doubles.add<f64(f64, u32)>(658, "trig_preop",
                             [](f64 a, u32 b) { return segment_of_two_over_pi(a, b); });
  add_conversions(VectorRows(table));
}

}  // namespace wavefront
