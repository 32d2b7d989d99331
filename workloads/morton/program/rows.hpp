// The rows of a text file, read by all ranks and their cores at once.
#pragma once

#include <functional>
#include <limits>

#include "workloads/morton/context.hpp"
#include "workloads/morton/program/head.hpp"

namespace morton {

/// Its functions refuse a row by throwing std::invalid_argument.
struct RowReader {
  /// Is told first how many rows this rank gets.
  std::function<void(std::size_t rows)> reserve;
  /// Is given each row, its number on this rank, and scratch space.
  std::function<void(std::string_view row, std::size_t number, Fields& fields)> parse;
  std::function<bool(std::string_view line)> is_row = morton::is_row;
  /// Only so many rows are read. One rank's `check_next` sees the row after them.
  Index limit = std::numeric_limits<Index>::max();
  std::function<void(std::string_view row)> check_next = {};
};

struct RowsRead {
  /// On all ranks together.
  Index count;
  /// Of the row after them, or 0 if there is none.
  std::uint64_t next_line;
};

/// Collective: reads this rank's share of the rows from `start` on.
RowsRead read_rows(Context& context, const InputFile& file, const Place& start,
                   const RowReader& reader);

}  // namespace morton
