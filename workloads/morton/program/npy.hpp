// NumPy's .npy files.
#pragma once

#include <optional>
#include <string>

#include "workloads/morton/context.hpp"
#include "workloads/morton/program/columns.hpp"
#include "workloads/morton/program/input_file.hpp"

namespace morton {

bool is_npy(const InputFile& file);

/// This rank's share of the rows. Not collective.
Array<Point> read_npy(Context& context, const InputFile& file, const std::optional<Columns>& given);

/// What goes before the data. `type` and `shape` are Python literals.
std::string npy_header(std::string_view type, std::string_view shape);

}  // namespace morton
