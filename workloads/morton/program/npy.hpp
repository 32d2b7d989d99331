// NumPy's .npy files.
#pragma once

#include <optional>
#include <string>

#include "workloads/morton/program/layout.hpp"

namespace morton {

bool is_npy(const InputFile& file);

Layout npy_layout(const InputFile& file, const std::optional<Columns>& given);

/// What goes before the data. `type` and `shape` are Python literals.
std::string npy_header(std::string_view type, std::string_view shape);

}  // namespace morton
