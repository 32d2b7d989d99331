// The kernels of types whose elements are several numbers. All vector targets share them.
#pragma once

#include <cstdint>

#include "collectives/arithmetic/kernels.hpp"

namespace stretto::detail {

/// A complex sum is the sum of twice as many real parts.
template <stretto_type Part, stretto_op Op, bool ToPartial>
void combine_parts(const void* left, const void* right, const KernelTargets& targets,
                   std::size_t count, double parameter) {
  best_kernels().sets[Part][Op].combine[0][ToPartial](left, right, targets, 2 * count, parameter);
}

template <stretto_type Part>
void scale_parts(const void* left, const void* right, const KernelTargets& targets,
                 std::size_t count, double factor) {
  best_kernels().sets[Part][STRETTO_SUM].lift[0](left, right, targets, 2 * count, factor);
}

/// For STRETTO_MIN and STRETTO_MAX.
template <class T, stretto_op Op>
void keep_winners(const void* left, const void* right, const KernelTargets& targets,
                  std::size_t count, double /*parameter*/);

void merge_accumulators(const void* left, const void* right, const KernelTargets& targets,
                        std::size_t count, double /*parameter*/);
void copy_accumulators(const void* left, const void* /*right*/, const KernelTargets& targets,
                       std::size_t count, double /*parameter*/);

/// For a type whose partial results are stored as its elements are.
constexpr KernelSet set_of(stretto_type type, Kernel lift, Kernel inner, Kernel last) {
  return {{{{last, inner}, {last, inner}}}, {lift, lift}, type_of(type).bytes};
}

template <stretto_type Type, stretto_type Part>
constexpr void add_complex_type(KernelTable& table) {
  constexpr Kernel add = combine_parts<Part, STRETTO_SUM, true>;
  auto& row = table.sets[Type];
  row[STRETTO_SUM] = row[STRETTO_SCALED_SUM] = set_of(Type, scale_parts<Part>, add, add);
  row[STRETTO_AVERAGE] =
      set_of(Type, scale_parts<Part>, add, combine_parts<Part, STRETTO_AVERAGE, false>);
}

template <class T>
constexpr void add_type_with_place(KernelTable& table, stretto_type type) {
  constexpr Kernel least = keep_winners<T, STRETTO_MIN>;
  constexpr Kernel greatest = keep_winners<T, STRETTO_MAX>;
  table.sets[type][STRETTO_MIN] = set_of(type, least, least, least);
  table.sets[type][STRETTO_MAX] = set_of(type, greatest, greatest, greatest);
}

constexpr void add_compound_types(KernelTable& table) {
  add_complex_type<STRETTO_COMPLEX_F32, STRETTO_F32>(table);
  add_complex_type<STRETTO_COMPLEX_F64, STRETTO_F64>(table);
  add_type_with_place<std::int32_t>(table, STRETTO_I32_WITH_PLACE);
  add_type_with_place<std::int64_t>(table, STRETTO_I64_WITH_PLACE);
  add_type_with_place<float>(table, STRETTO_F32_WITH_PLACE);
  add_type_with_place<double>(table, STRETTO_F64_WITH_PLACE);
  table.sets[STRETTO_EXACT_ACCUMULATOR][STRETTO_SUM] =
      set_of(STRETTO_EXACT_ACCUMULATOR, copy_accumulators, merge_accumulators, merge_accumulators);
}

}  // namespace stretto::detail
