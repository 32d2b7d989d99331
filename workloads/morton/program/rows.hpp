// The rows of a text file, read by all ranks and their cores at once.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "workloads/morton/context.hpp"
#include "workloads/morton/program/fields.hpp"
#include "workloads/morton/program/input_file.hpp"

namespace morton {

/// Where a line starts, and what ends the file's lines.
struct Place {
  std::uint64_t offset;
  std::uint64_t line;
  char newline;
};

struct HeadLine {
  std::string text;
  Place place;
};

/// The lines of the first 256 KiB, from which every rank learns the layout.
std::vector<HeadLine> read_head(const InputFile& file);

/// Fails because the head has no row of `what`.
[[noreturn]] void fail_without_rows(const InputFile& file, std::string_view what);

/// Is given each row, its number on this rank, and scratch space. It refuses one by throwing
/// std::invalid_argument.
using RowParser = std::function<void(std::string_view row, std::size_t number, Fields& fields)>;

/// Collective: reads this rank's share of the rows from `start` on, once `reserve` has been told
/// how many they are. Returns the number on all ranks.
Index read_rows(Context& context, const InputFile& file, const Place& start,
                const std::function<void(std::size_t)>& reserve, const RowParser& parse);

}  // namespace morton
