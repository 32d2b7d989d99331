#include <algorithm>
#include <functional>
#include <type_traits>
#include <utility>

#include "workloads/wavefront/isa/registers.hpp"

namespace wavefront {
namespace {

using R = Registers&;

struct Shape {
  Type result = Type::none;
  Type first = Type::none;
  Type second = Type::none;
};

constexpr Type word = Type::b32;
constexpr Type wide = Type::b64;
constexpr Type absent = Type::none;

template <class T>
constexpr Type scalar_type = sizeof(T) == 4 ? word : (std::is_signed_v<T> ? Type::i64 : wide);

template <class T>
std::string suffix(const char* kind = std::is_signed_v<T> ? "_i" : "_u") {
  return kind + std::to_string(8 * sizeof(T));
}

/// Adds rows of one format.
struct ScalarRows {
  OpcodeTable& table;
  Format format;

  Opcode& operator()(u32 number, const std::string& name, Shape shape, ScalarFunction function,
                     u16 traits = 0) const {
    return table.emplace_back(Opcode{.format = format,
                                     .number = static_cast<u16>(number),
                                     .name = "s_" + name,
                                     .unit = Unit::scalar,
                                     .traits = traits,
                                     .result = shape.result,
                                     .sources = {shape.first, shape.second},
                                     .scalar = function});
  }
};

template <class T>
u64 nonzero(R r, T value) {
  r.scc = value != 0;
  return value;
}

u64 with_carry(R r, u64 exact) {
  r.scc = exact >> 32 != 0;
  return exact;
}

u64 with_overflow(R r, i64 exact) {
  r.scc = exact != static_cast<i32>(exact);
  return exact;
}

template <class T, class Order>
u64 choose(R r, u64 a, u64 b) {
  r.scc = Order()(static_cast<T>(a), static_cast<T>(b));
  return r.scc ? a : b;
}

template <class T>
u64 extract_field(R r, u64 a, u64 b) {
  constexpr u32 bits = 8 * sizeof(T);
  const u32 width = std::min(field(b, 16, 7), bits);
  const u64 value = static_cast<u64>(static_cast<T>(a) >> b % bits) & low_bits(width);
  return nonzero<T>(r, std::is_signed_v<T> ? sign_extend(value, width) : value);
}

template <class T>
void add_scalar_comparisons(const ScalarRows& add, u32 first, const std::string& stem, u16 traits) {
  const auto row = [&](u32 index, const char* name, ScalarFunction function) {
    add(first + index, stem + name + suffix<T>(), {absent, word, word}, function, traits);
  };
  row(0, "eq", choose<T, std::equal_to<>>);
  row(1, "lg", choose<T, std::not_equal_to<>>);
  row(2, "gt", choose<T, std::greater<>>);
  row(3, "ge", choose<T, std::greater_equal<>>);
  row(4, "lt", choose<T, std::less<>>);
  row(5, "le", choose<T, std::less_equal<>>);
}

template <class Logic>
void add_logic(OpcodeTable& table, u32 index, const std::string& name, Logic /*logic*/) {
  const ScalarRows sop2{table, Format::sop2};
  sop2(12 + 2 * index, name + "_b32", {word, word, word},
       [](R r, u64 a, u64 b) { return nonzero<u32>(r, Logic()(a, b)); });
  sop2(13 + 2 * index, name + "_b64", {wide, wide, wide},
       [](R r, u64 a, u64 b) { return nonzero<u64>(r, Logic()(a, b)); });
  ScalarRows{table, Format::sop1}(32 + index, name + "_saveexec_b64", {wide, wide},
                                  [](R r, u64 a, u64) {
                                    const u64 saved = r.exec();
                                    r.set_pair(code::exec, nonzero<u64>(r, Logic()(a, saved)));
                                    return saved;
                                  });
}

/// The 64-bit form of each of these has the number after the 32-bit form's.
template <class T>
void add_bit_operations(OpcodeTable& table) {
  using Signed = std::make_signed_t<T>;
  constexpr u32 bits = 8 * sizeof(T);
  constexpr u32 next = bits / 64;
  constexpr Type type = scalar_type<T>;
  const std::string b = suffix<T>("_b");

  const ScalarRows sop2{table, Format::sop2};
  sop2(10 + next, "cselect" + b, {type, type, type},
       [](R r, u64 x, u64 y) { return r.scc ? x : y; });
  sop2(28 + next, "lshl" + b, {type, type, word},
       [](R r, u64 x, u64 y) { return nonzero<T>(r, x << y % bits); });
  sop2(30 + next, "lshr" + b, {type, type, word},
       [](R r, u64 x, u64 y) { return nonzero<T>(r, x >> y % bits); });
  sop2(32 + next, "ashr" + suffix<Signed>(), {type, scalar_type<Signed>, word},
       [](R r, u64 x, u64 y) { return nonzero<T>(r, Signed(x) >> y % bits); });
  sop2(34 + next, "bfm" + b, {type, word, word},
       [](R, u64 x, u64 y) { return low_bits(x % bits) << y % bits; });
  sop2(37 + 2 * next, "bfe" + suffix<T>(), {type, type, word}, extract_field<T>);
  sop2(38 + 2 * next, "bfe" + suffix<Signed>(), {type, scalar_type<Signed>, word},
       extract_field<Signed>);

  const ScalarRows sop1{table, Format::sop1};
  constexpr ScalarFunction copy = [](R, u64 x, u64) { return x; };
  sop1(0 + next, "mov" + b, {type, type}, copy);
  sop1(
      2 + next, "cmov" + b, {type, type}, [](R r, u64 x, u64 old) { return r.scc ? x : old; },
      accumulates);
  sop1(4 + next, "not" + b, {type, type}, [](R r, u64 x, u64) { return nonzero<T>(r, ~x); });
  sop1(6 + next, "wqm" + b, {type, type}, [](R r, u64 x, u64) {
    return nonzero<T>(r, ((x | x >> 1 | x >> 2 | x >> 3) & 0x1111'1111'1111'1111) * 15);
  });
  sop1(8 + next, "brev" + b, {type, type}, [](R, u64 x, u64) -> u64 { return reverse_bits<T>(x); });
  sop1(10 + next, "bcnt0_i32" + b, {word, type},
       [](R r, u64 x, u64) { return nonzero(r, std::popcount<T>(~x)); });
  sop1(12 + next, "bcnt1_i32" + b, {word, type},
       [](R r, u64 x, u64) { return nonzero(r, std::popcount(x)); });
  sop1(14 + next, "ff0_i32" + b, {word, type},
       [](R, u64 x, u64) -> u64 { return first_one_from_bottom<T>(~x); });
  sop1(16 + next, "ff1_i32" + b, {word, type},
       [](R, u64 x, u64) -> u64 { return first_one_from_bottom(x); });
  sop1(18 + next, "flbit_i32" + b, {word, type},
       [](R, u64 x, u64) -> u64 { return first_one_from_top<T>(x); });
  sop1(20 + next, next == 0 ? "flbit_i32" : "flbit_i32_i64", {word, scalar_type<Signed>},
       [](R, u64 x, u64) -> u64 { return first_unlike_sign<T>(x); });
  sop1(
      24 + next, "bitset0" + b, {type, word},
      [](R, u64 x, u64 old) { return old & ~(u64{1} << x % bits); }, accumulates);
  sop1(
      26 + next, "bitset1" + b, {type, word},
      [](R, u64 x, u64 old) { return old | u64{1} << x % bits; }, accumulates);
  sop1(42 + next, "movrels" + b, {type, type}, copy, relative_source);
  sop1(44 + next, "movreld" + b, {type, type}, copy, relative_result);

  const ScalarRows sopc{table, Format::sopc};
  sopc(12 + 2 * next, "bitcmp0" + b, {absent, type, word},
       [](R r, u64 x, u64 y) { return nonzero(r, field(~x, y % bits, 1)); });
  sopc(13 + 2 * next, "bitcmp1" + b, {absent, type, word},
       [](R r, u64 x, u64 y) { return nonzero(r, field(x, y % bits, 1)); });
}

void add_scalar_arithmetic(OpcodeTable& table) {
  constexpr Shape binary{word, word, word};
  constexpr ScalarFunction add_signed = [](R r, u64 a, u64 b) {
    return with_overflow(r, i64{i32(a)} + i32(b));
  };
  constexpr ScalarFunction multiply = [](R, u64 a, u64 b) { return a * b; };

  const ScalarRows sop2{table, Format::sop2};
  sop2(0, "add_u32", binary, [](R r, u64 a, u64 b) { return with_carry(r, a + b); });
  sop2(1, "sub_u32", binary, [](R r, u64 a, u64 b) { return with_carry(r, a - b); });
  sop2(2, "add_i32", binary, add_signed);
  sop2(3, "sub_i32", binary,
       [](R r, u64 a, u64 b) { return with_overflow(r, i64{i32(a)} - i32(b)); });
  sop2(4, "addc_u32", binary, [](R r, u64 a, u64 b) { return with_carry(r, a + b + r.scc); });
  sop2(5, "subb_u32", binary, [](R r, u64 a, u64 b) { return with_carry(r, a - b - r.scc); });
  sop2(6, "min_i32", binary, choose<i32, std::less<>>);
  sop2(7, "min_u32", binary, choose<u32, std::less<>>);
  sop2(8, "max_i32", binary, choose<i32, std::greater<>>);
  sop2(9, "max_u32", binary, choose<u32, std::greater<>>);
  sop2(36, "mul_i32", binary, multiply);
  sop2(42, "absdiff_i32", binary,
       [](R r, u64 a, u64 b) { return nonzero<u32>(r, std::abs(i64{i32(a - b)})); });

  const ScalarRows sop1{table, Format::sop1};
  sop1(22, "sext_i32_i8", {word, word}, [](R, u64 a, u64) -> u64 { return sign_extend(a, 8); });
  sop1(23, "sext_i32_i16", {word, word}, [](R, u64 a, u64) -> u64 { return sign_extend(a, 16); });
  sop1(48, "abs_i32", {word, word},
       [](R r, u64 a, u64) { return nonzero<u32>(r, std::abs(i64{i32(a)})); });

  const ScalarRows sopk{table, Format::sopk};
  sopk(0, "movk_i32", {word, absent, word}, [](R, u64, u64 b) { return b; });
  sopk(1, "cmovk_i32", binary, [](R r, u64 old, u64 b) { return r.scc ? b : old; });
  add_scalar_comparisons<i32>(sopk, 2, "cmpk_", 0);
  add_scalar_comparisons<u32>(sopk, 8, "cmpk_", unsigned_immediate);
  sopk(14, "addk_i32", binary, add_signed);
  sopk(15, "mulk_i32", binary, multiply);

  const ScalarRows sopc{table, Format::sopc};
  add_scalar_comparisons<i32>(sopc, 0, "cmp_", 0);
  add_scalar_comparisons<u32>(sopc, 6, "cmp_", 0);
  sopc(18, "cmp_eq_u64", {absent, wide, wide}, choose<u64, std::equal_to<>>);
  sopc(19, "cmp_lg_u64", {absent, wide, wide}, choose<u64, std::not_equal_to<>>);
}

/// The bits of MODE that a hardware register's selector names.
u32 mode_mask(u64 selector) {
  if (field(selector, 0, 6) != 1) throw Fault("MODE is the only hardware register simulated");
  return low_bits(field(selector, 11, 5) + 1) << field(selector, 6, 5);
}

u64 set_mode(R r, u64 value, u64 selector) {
  const u32 mask = mode_mask(selector);
  r.mode = (r.mode & ~mask) | (value << field(selector, 6, 5) & mask);
  if ((r.mode & mode::rounding) != 0) throw Fault("only rounding to nearest is simulated");
  return 0;
}

u64 branch_if(R r, bool is_taken, u64 dwords) {
  if (is_taken) r.pc += 4 * sign_extend(dwords, 16);
  return 0;
}

void add_program_control(OpcodeTable& table) {
  const ScalarRows sopk{table, Format::sopk};
  sopk(
      17, "getreg_b32", {word, absent, word},
      [](R r, u64, u64 b) -> u64 { return (r.mode & mode_mask(b)) >> field(b, 6, 5); },
      unsigned_immediate);
  sopk(18, "setreg_b32", {absent, word, word}, set_mode, unsigned_immediate);
  sopk(20, "setreg_imm32_b32", {absent, word, word}, set_mode, unsigned_immediate | literal_source);

  const ScalarRows sop1{table, Format::sop1};
  constexpr ScalarFunction jump = [](R r, u64 a, u64) { return std::exchange(r.pc, a); };
  sop1(28, "getpc_b64", {wide}, [](R r, u64, u64) { return r.pc; });
  sop1(29, "setpc_b64", {absent, wide}, jump).unit = Unit::branch;
  sop1(30, "swappc_b64", {wide, wide}, jump).unit = Unit::branch;

  const ScalarRows sopp{table, Format::sopp};
  const auto branch = [&](u32 number, const char* name, ScalarFunction function) {
    sopp(number, name, {absent, absent, word}, function, unsigned_immediate).unit = Unit::branch;
  };
  branch(2, "branch", [](R r, u64, u64 b) { return branch_if(r, true, b); });
  branch(4, "cbranch_scc0", [](R r, u64, u64 b) { return branch_if(r, !r.scc, b); });
  branch(5, "cbranch_scc1", [](R r, u64, u64 b) { return branch_if(r, r.scc, b); });
  branch(6, "cbranch_vccz", [](R r, u64, u64 b) { return branch_if(r, r.vcc() == 0, b); });
  branch(7, "cbranch_vccnz", [](R r, u64, u64 b) { return branch_if(r, r.vcc() != 0, b); });
  branch(8, "cbranch_execz", [](R r, u64, u64 b) { return branch_if(r, r.exec() == 0, b); });
  branch(9, "cbranch_execnz", [](R r, u64, u64 b) { return branch_if(r, r.exec() != 0, b); });
  sopp(
      18, "trap", {absent, absent, word},
      [](R, u64, u64) -> u64 { throw Fault("the kernel trapped"); }, unsigned_immediate);

  const auto internal = [&](u32 number, const char* name, Action action, Type immediate) {
    Opcode& row = sopp(number, name, {absent, absent, immediate}, nullptr, unsigned_immediate);
    row.unit = Unit::internal;
    row.action = action;
  };
  internal(0, "nop", Action::pause, word);
  internal(1, "endpgm", Action::end, absent);
  internal(10, "barrier", Action::barrier, absent);
  internal(12, "waitcnt", Action::wait, word);
  internal(14, "sleep", Action::sleep, word);
  internal(15, "setprio", Action::nothing, word);
  internal(19, "icache_inv", Action::nothing, absent);
}

}  // namespace

void add_scalar_opcodes(OpcodeTable& table) {
  add_scalar_arithmetic(table);
  add_bit_operations<u32>(table);
  add_bit_operations<u64>(table);
  add_logic(table, 0, "and", std::bit_and<>());
  add_logic(table, 1, "or", std::bit_or<>());
  add_logic(table, 2, "xor", std::bit_xor<>());
  add_logic(table, 3, "andn2", [](u64 a, u64 b) { return a & ~b; });
  add_logic(table, 4, "orn2", [](u64 a, u64 b) { return a | ~b; });
  add_logic(table, 5, "nand", [](u64 a, u64 b) { return ~(a & b); });
  add_logic(table, 6, "nor", [](u64 a, u64 b) { return ~(a | b); });
  add_logic(table, 7, "xnor", [](u64 a, u64 b) { return ~(a ^ b); });
  add_program_control(table);
}

}  // namespace wavefront
