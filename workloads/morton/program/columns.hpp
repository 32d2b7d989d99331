// Which column of a table holds what.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "workloads/morton/program/fields.hpp"
#include "workloads/morton/types.hpp"

namespace morton {

inline constexpr std::array<const char*, 4> value_names{"x", "y", "z", "mass"};

inline double& value_in(Point& point, std::size_t value) {
  return value < 3 ? point.position[value] : point.mass;
}

struct Columns {
  std::size_t width = 0;
  /// In the order of `value_names`.
  std::array<std::optional<std::size_t>, 4> places = {};

  [[nodiscard]] int axes() const { return !!places[0] + !!places[1] + !!places[2]; }
};

// These throw std::invalid_argument with what the user should do.

/// From a header. Names that it does not know are left out.
Columns named_columns(const Fields& names);

/// For a header that names no mass, but may have a column such as `halo_mass` or `log_mass`.
void refuse_doubtful_mass(const Fields& names);

/// From --columns.
Columns given_columns(const std::string& list);

/// From the comment line of an extended XYZ file, if it lists them.
std::optional<Columns> property_columns(std::string_view comment);

/// x, y, z and perhaps a mass, from column `first` to the last.
Columns plain_columns(std::size_t first, std::size_t width);

}  // namespace morton
