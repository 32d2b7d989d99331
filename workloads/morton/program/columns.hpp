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
  /// As the file has them, if it names its columns.
  std::vector<std::string> names = {};

  [[nodiscard]] int axes() const { return !!places[0] + !!places[1] + !!places[2]; }
};

/// Lower case, without punctuation or a unit in brackets.
std::string bare_name(std::string_view name);

/// The first name for each value. Names that it does not know are left out.
Columns named_columns(const Fields& names);

/// The same, but without x, y and z it takes three names that differ only so, as px, py and pz.
Columns lettered_columns(const Fields& names);

// These throw std::invalid_argument with what the user should do.

/// From names that must have x, y and z once each, and leave no doubt about the mass.
Columns header_columns(const Fields& names, const std::optional<Columns>& given = {});

/// From a table's header, which may instead have three other names.
Columns table_header_columns(const Fields& names);

/// From --columns.
Columns given_columns(const std::string& list);

/// From the comment line of an extended XYZ file, if it lists them.
std::optional<Columns> property_columns(std::string_view comment);

/// x, y, z and perhaps a mass, from column `first` to the last.
Columns plain_columns(std::size_t first, std::size_t width);

// For the summary.
std::string describe_places(const Columns& columns);
std::string describe_names(const Columns& columns);

}  // namespace morton
