// What the tables of operations, operators and types have in common: row i describes code i.
#pragma once

#include <array>
#include <cstddef>

namespace stretto::detail {

template <class Row, std::size_t Rows>
constexpr bool is_indexed_by_code(const std::array<Row, Rows>& table) {
  for (std::size_t index = 0; index < Rows; ++index) {
    if (table[index].code != index) return false;
  }
  return true;
}

template <class Row>
inline constexpr Row unknown_row{};

/// The code may come from a peer or a C program. One that is not in the table has no traits.
template <class Row, std::size_t Rows>
constexpr const Row& row_of(const std::array<Row, Rows>& table, std::size_t code) {
  return code < Rows ? table[code] : unknown_row<Row>;
}

}  // namespace stretto::detail
