#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stretto/types.hpp"

namespace bench {

/// Calls `visit(name, element)` for every type that can be summed.
template <class Visitor>
void for_each_dtype(Visitor visit) {
  visit("i8", std::int8_t{});
  visit("u8", std::uint8_t{});
  visit("i16", std::int16_t{});
  visit("u16", std::uint16_t{});
  visit("i32", std::int32_t{});
  visit("u32", std::uint32_t{});
  visit("i64", std::int64_t{});
  visit("u64", std::uint64_t{});
  visit("f16", stretto::f16{});
  visit("bf16", stretto::bf16{});
  visit("f32", float{});
  visit("f64", double{});
}

inline std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  for_each_dtype([&](const char* name, auto /*element*/) { names.emplace_back(name); });
  return names;
}

}  // namespace bench
