// The one table of element types.
#pragma once

#include <string_view>

#include "stretto/codes.h"
#include "support/codes/table.hpp"

namespace stretto::detail {

struct ElementType {
  unsigned code = 0;
  std::string_view name = "unknown";
  /// 0 where the call gives the size.
  unsigned bytes = 0;
  /// Whether f32 may travel as this type.
  bool is_wire_type = false;
};

inline constexpr auto element_types = std::to_array<ElementType>({
    {STRETTO_I8, "i8", 1},
    {STRETTO_U8, "u8", 1},
    {STRETTO_I16, "i16", 2},
    {STRETTO_U16, "u16", 2},
    {STRETTO_I32, "i32", 4},
    {STRETTO_U32, "u32", 4},
    {STRETTO_I64, "i64", 8},
    {STRETTO_U64, "u64", 8},
    {STRETTO_BOOL, "bool", 1},
    {STRETTO_F16, "f16", 2, true},
    {STRETTO_BF16, "bf16", 2, true},
    {STRETTO_F32, "f32", 4},
    {STRETTO_F64, "f64", 8},
    {STRETTO_OPAQUE, "a user's type", 0},
    {STRETTO_F8_E4M3, "f8_e4m3", 1},
    {STRETTO_F8_E5M2, "f8_e5m2", 1},
    {STRETTO_COMPLEX_F32, "complex f32", 8},
    {STRETTO_COMPLEX_F64, "complex f64", 16},
    {STRETTO_I32_WITH_PLACE, "i32 with a place", 16},
    {STRETTO_I64_WITH_PLACE, "i64 with a place", 16},
    {STRETTO_F32_WITH_PLACE, "f32 with a place", 16},
    {STRETTO_F64_WITH_PLACE, "f64 with a place", 16},
    {STRETTO_EXACT_ACCUMULATOR, "an exact accumulator", 8 * STRETTO_EXACT_WORDS},
});
static_assert(is_indexed_by_code(element_types));

constexpr const ElementType& type_of(std::size_t code) { return row_of(element_types, code); }

/// Whether an element is several numbers. Only the host combines those.
constexpr bool is_compound(std::size_t code) {
  return code >= STRETTO_COMPLEX_F32 && code <= STRETTO_EXACT_ACCUMULATOR;
}

}  // namespace stretto::detail
