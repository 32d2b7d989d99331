#include "workloads/morton/program/columns.hpp"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cstdint>
#include <stdexcept>

namespace morton {
namespace {

/// Lower case, without punctuation or a unit in brackets.
std::string bare_name(std::string_view name) {
  std::string bare;
  for (const unsigned char c : name.substr(0, name.find_first_of("(["))) {
    if (std::isalnum(c) != 0) bare += static_cast<char>(std::tolower(c));
  }
  return bare;
}

bool is_name_of_mass(std::string_view name) {
  if (name.starts_with("particle")) name.remove_prefix(std::string_view("particle").size());
  for (const char* unit : {"", "kg", "g", "msun", "msol", "solar", "amu"}) {
    if (name == std::string("mass") + unit) return true;
  }
  return name == "masses" || name == "m" || name == "weight";
}

bool is_name_of(std::size_t value, const std::string& name) {
  if (value == 3) return is_name_of_mass(name);
  const std::string axis = value_names[value];
  for (const char* word : {"", "pos", "position", "coord", "coordinate"}) {
    if (name == axis + word || name == word + axis) return true;
  }
  return name == "points" + std::to_string(value);  // ParaView's
}

}  // namespace

Columns named_columns(const Fields& names) {
  Columns columns{filled_width(names)};
  const char* repeated = nullptr;
  for (std::size_t column = 0; column < columns.width; ++column) {
    const std::string name = bare_name(names[column]);
    for (std::size_t value = 0; value < value_names.size(); ++value) {
      if (!is_name_of(value, name)) continue;
      if (columns.places[value]) repeated = value_names[value];
      columns.places[value] = column;
    }
  }
  if (repeated != nullptr && columns.axes() == 3) {
    throw std::invalid_argument(
        fmt::format("two columns are named as {}: choose one with --columns", repeated));
  }
  return columns;
}

void refuse_doubtful_mass(const Fields& names) {
  for (const std::string_view name : names) {
    if (bare_name(name).find("mass") == std::string::npos) continue;
    throw std::invalid_argument(fmt::format(
        "the column {} may be the mass: name each, as in --columns x,y,z,mass or x,y,z,_",
        excerpt(name)));
  }
}

Columns given_columns(const std::string& list) {
  Fields names;
  split_fields(list, ',', names);
  Columns columns = named_columns(names);
  columns.width = names.size();
  if (columns.axes() != 3) throw std::invalid_argument("--columns must name x, y and z");
  return columns;
}

std::optional<Columns> property_columns(std::string_view comment) {
  constexpr std::string_view key = "Properties=";
  const std::size_t start = comment.find(key);
  if (start == comment.npos) return {};
  std::string_view list = comment.substr(start + key.size());
  if (list.starts_with('"')) list.remove_prefix(1);
  Fields parts;
  split_fields(list.substr(0, list.find_first_of("\" \t\r")), ':', parts);
  Fields names;
  for (std::size_t i = 0; i + 2 < parts.size(); i += 3) {
    const std::string_view count = parts[i + 2];
    std::uint8_t width = 0;
    if (std::from_chars(count.begin(), count.end(), width).ptr != count.end() || width == 0) {
      throw std::invalid_argument(
          "Properties= is not a list of name:type:count, with counts from 1 to 255");
    }
    if (parts[i] == "pos" && width == 3) {
      names.insert(names.end(), {"x", "y", "z"});
    } else {
      // No other name is an axis: Z is the atomic number.
      const bool is_mass = width == 1 && is_name_of_mass(bare_name(parts[i]));
      names.insert(names.end(), width, is_mass ? parts[i] : "_");
    }
  }
  const Columns columns = named_columns(names);
  if (columns.axes() != 3)
    throw std::invalid_argument(
        "Properties= has no pos:R:3: name each column, as in --columns _,x,y,z");
  return columns;
}

Columns plain_columns(std::size_t first, std::size_t width) {
  if (width < first + 3) {
    throw std::invalid_argument(
        fmt::format("the row has {} of the 3 values x, y and z", width - first));
  }
  if (width > first + 4) {
    std::string example = first == 0 ? "x,y,z" : "_,x,y,z";
    for (std::size_t column = first + 4; column < std::min<std::size_t>(width, 20); ++column)
      example += ",_";
    throw std::invalid_argument(
        fmt::format("there are {} columns: name each, as in --columns {},mass", width, example));
  }
  Columns columns{width};
  for (std::size_t column = first; column < width; ++column)
    columns.places[column - first] = column;
  return columns;
}

}  // namespace morton
