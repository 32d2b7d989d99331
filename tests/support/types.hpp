#pragma once

#include <cstdint>

#include "stretto/types.hpp"
#include "tests/support/reference.hpp"

namespace test {

/// Calls `visit` with an element of the C++ type for a code.
template <class Visitor>
auto with_type(stretto_type type, Visitor visit) {
  switch (type) {
    case STRETTO_I8: return visit(std::int8_t{});
    case STRETTO_U8: return visit(std::uint8_t{});
    case STRETTO_I16: return visit(std::int16_t{});
    case STRETTO_U16: return visit(std::uint16_t{});
    case STRETTO_I32: return visit(std::int32_t{});
    case STRETTO_U32: return visit(std::uint32_t{});
    case STRETTO_I64: return visit(std::int64_t{});
    case STRETTO_U64: return visit(std::uint64_t{});
    case STRETTO_BOOL: return visit(bool{});
    case STRETTO_F8_E4M3: return visit(stretto::f8_e4m3{});
    case STRETTO_F8_E5M2: return visit(stretto::f8_e5m2{});
    case STRETTO_F16: return visit(stretto::f16{});
    case STRETTO_BF16: return visit(stretto::bf16{});
    case STRETTO_F32: return visit(float{});
    case STRETTO_F64: return visit(double{});
    default: return visit(Triple{});
  }
}

}  // namespace test
