#include <algorithm>
#include <type_traits>

#include "workloads/wavefront/isa/float_math.hpp"

namespace wavefront {
namespace {

Opcode& add_access(OpcodeTable& table, Format format, u32 number, const std::string& name,
                   Action action, u32 bytes, u16 traits = 0) {
  Unit unit = Unit::vector_memory;
  if (format == Format::smem) unit = Unit::scalar;
  if (format == Format::ds) unit = Unit::lds;
  return table.emplace_back(Opcode{.format = format,
                                   .number = static_cast<u16>(number),
                                   .name = name,
                                   .unit = unit,
                                   .action = action,
                                   .traits = traits,
                                   .bytes = static_cast<u8>(bytes)});
}

std::string dwords_name(u32 count) {
  return count == 1 ? "dword" : "dwordx" + std::to_string(count);
}

void add_scalar_memory(OpcodeTable& table) {
  for (u32 i = 0; i < 5; ++i) {
    add_access(table, Format::smem, i, "s_load_" + dwords_name(1 << i), Action::load, 4 << i);
  }
  add_access(table, Format::smem, 32, "s_dcache_inv", Action::nothing, 0);
  add_access(table, Format::smem, 33, "s_dcache_wb", Action::nothing, 0);
  add_access(table, Format::smem, 34, "s_dcache_inv_vol", Action::nothing, 0);
  add_access(table, Format::smem, 35, "s_dcache_wb_vol", Action::nothing, 0);
  add_access(table, Format::smem, 36, "s_memtime", Action::read_clock, 8);
  add_access(table, Format::smem, 37, "s_memrealtime", Action::read_clock, 8);
}

void add_vector_memory(OpcodeTable& table, Format format, const std::string& prefix) {
  add_access(table, format, 16, prefix + "load_ubyte", Action::load, 1);
  add_access(table, format, 17, prefix + "load_sbyte", Action::load, 1, extends_sign);
  add_access(table, format, 18, prefix + "load_ushort", Action::load, 2);
  add_access(table, format, 19, prefix + "load_sshort", Action::load, 2, extends_sign);
  add_access(table, format, 24, prefix + "store_byte", Action::store, 1);
  add_access(table, format, 26, prefix + "store_short", Action::store, 2);
  for (u32 count = 1; count <= 4; ++count) {
    add_access(table, format, 19 + count, prefix + "load_" + dwords_name(count), Action::load,
               4 * count);
    add_access(table, format, 27 + count, prefix + "store_" + dwords_name(count), Action::store,
               4 * count);
  }
}

void add_lds_accesses(OpcodeTable& table) {
  const auto add = [&](u32 number, const std::string& name, Action action, u32 bytes,
                       u16 traits = 0) -> Opcode& {
    return add_access(table, Format::ds, number, "ds_" + name, action, bytes, traits);
  };
  const auto with_pairs = [&](u32 number, const std::string& verb, Action action, u32 bytes) {
    const std::string type = "_b" + std::to_string(8 * bytes);
    add(number, verb + type, action, bytes);
    add(number + 1, verb + "2" + type, action, bytes).pair_stride = bytes;
    add(number + 2, verb + "2st64" + type, action, bytes).pair_stride = 64 * bytes;
  };
  with_pairs(13, "write", Action::store, 4);
  with_pairs(77, "write", Action::store, 8);
  with_pairs(54, "read", Action::load, 4);
  with_pairs(118, "read", Action::load, 8);
  add(30, "write_b8", Action::store, 1);
  add(31, "write_b16", Action::store, 2);
  add(222, "write_b96", Action::store, 12);
  add(223, "write_b128", Action::store, 16);
  add(57, "read_i8", Action::load, 1, extends_sign);
  add(58, "read_u8", Action::load, 1);
  add(59, "read_i16", Action::load, 2, extends_sign);
  add(60, "read_u16", Action::load, 2);
  add(254, "read_b96", Action::load, 12);
  add(255, "read_b128", Action::load, 16);
  add(61, "swizzle_b32", Action::swizzle, 4);
  add(62, "permute_b32", Action::permute, 4);
  add(63, "bpermute_b32", Action::backward_permute, 4);
}

template <class Float, class Function>
constexpr AtomicFunction on_floats(Function /*function*/) {
  return [](u64 old, u64 a, u64) -> u64 {
    using Bits = typename Lane<Float>::Bits;
    return std::bit_cast<Bits>(
        Function()(std::bit_cast<Float, Bits>(old), std::bit_cast<Float, Bits>(a)));
  };
}

template <class Signed, class Float>
void add_atomics(OpcodeTable& table) {
  constexpr u32 bytes = sizeof(Signed);
  constexpr bool is_wide = bytes == 8;
  const auto global = [&](u32 number, const std::string& name, AtomicFunction function,
                          u16 traits = 0) {
    const std::string tail = "_atomic_" + name + (is_wide ? "_x2" : "");
    number += is_wide ? 96 : 64;
    add_access(table, Format::flat, number, "flat" + tail, Action::atomic, bytes, traits).atomic =
        function;
    add_access(table, Format::mubuf, number, "buffer" + tail, Action::atomic, bytes, traits)
        .atomic = function;
  };
  const auto lds_row = [&](u32 number, const std::string& name, AtomicFunction function,
                           u16 traits) {
    add_access(table, Format::ds, number + (is_wide ? 64 : 0),
               "ds_" + name + std::to_string(8 * bytes), Action::atomic, bytes, traits)
        .atomic = function;
  };
  const auto lds = [&](u32 number, const std::string& name, const char* kind,
                       AtomicFunction function, u16 traits = 0) {
    lds_row(number, name + "_" + kind, function, traits);
    lds_row(number + 32, name + "_rtn_" + kind, function, traits | returns_old);
  };
  const auto both = [&](u32 global_number, const std::string& prefix, u32 lds_number,
                        const char* name, const char* kind, AtomicFunction function) {
    global(global_number, prefix + name, function);
    lds(lds_number, name, kind, function);
  };
  both(2, "", 0, "add", "u", [](u64 old, u64 a, u64) { return old + a; });
  both(3, "", 1, "sub", "u", [](u64 old, u64 a, u64) { return old - a; });
  both(4, "s", 5, "min", "i",
       [](u64 old, u64 a, u64) { return Signed(a) < Signed(old) ? a : old; });
  both(5, "u", 7, "min", "u", [](u64 old, u64 a, u64) { return std::min(old, a); });
  both(6, "s", 6, "max", "i",
       [](u64 old, u64 a, u64) { return Signed(a) > Signed(old) ? a : old; });
  both(7, "u", 8, "max", "u", [](u64 old, u64 a, u64) { return std::max(old, a); });
  both(8, "", 9, "and", "b", [](u64 old, u64 a, u64) { return old & a; });
  both(9, "", 10, "or", "b", [](u64 old, u64 a, u64) { return old | a; });
  both(10, "", 11, "xor", "b", [](u64 old, u64 a, u64) { return old ^ a; });
  both(11, "", 3, "inc", "u", [](u64 old, u64 a, u64) { return old >= a ? 0 : old + 1; });
  both(12, "", 4, "dec", "u",
       [](u64 old, u64 a, u64) { return old == 0 || old > a ? a : old - 1; });

  constexpr AtomicFunction swap = [](u64, u64 a, u64) { return a; };
  global(0, "swap", swap);
  lds_row(45, "wrxchg_rtn_b", swap, returns_old);
  // LDS takes the expected value first, and global memory second.
  global(1, "cmpswap", [](u64 old, u64 a, u64 b) { return old == b ? a : old; }, two_operands);
  lds(16, "cmpst", "b", [](u64 old, u64 a, u64 b) { return old == a ? b : old; }, two_operands);
  lds(2, "rsub", "u", [](u64 old, u64 a, u64) { return a - old; });
  lds(12, "mskor", "b", [](u64 old, u64 a, u64 b) { return (old & ~a) | b; }, two_operands);
  lds(18, "min", "f", on_floats<Float>([](Float old, Float a) { return float_min(old, a); }));
  lds(19, "max", "f", on_floats<Float>([](Float old, Float a) { return float_max(old, a); }));
  if (!is_wide) lds(21, "add", "f", on_floats<Float>([](Float old, Float a) { return old + a; }));
}

}  // namespace

void add_memory_opcodes(OpcodeTable& table) {
  add_scalar_memory(table);
  add_vector_memory(table, Format::flat, "flat_");
  add_vector_memory(table, Format::mubuf, "buffer_");
  add_access(table, Format::mubuf, 62, "buffer_wbinvl1", Action::invalidate, 0);
  add_access(table, Format::mubuf, 63, "buffer_wbinvl1_vol", Action::invalidate, 0);
  add_lds_accesses(table);
  add_atomics<i32, f32>(table);
  add_atomics<i64, f64>(table);
}

}  // namespace wavefront
