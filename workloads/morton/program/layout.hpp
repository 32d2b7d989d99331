// How a text file of points is laid out, as its first lines show.
#pragma once

#include <optional>

#include "workloads/morton/program/columns.hpp"
#include "workloads/morton/program/rows.hpp"

namespace morton {

struct Layout {
  /// Of the first point.
  Place start;
  char separator;
  char decimal_mark = '.';
  Columns columns = {};
  /// The number of points that an XYZ file announces on its first line.
  std::optional<Index> announced = {};
};

Layout find_layout(const InputFile& file, const std::optional<Columns>& given);

}  // namespace morton
