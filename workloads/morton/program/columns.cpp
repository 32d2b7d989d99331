#include "workloads/morton/program/columns.hpp"

#include <cctype>
#include <functional>
#include <map>
#include <regex>
#include <span>

namespace morton {
namespace {

constexpr std::size_t mass = 3;
constexpr std::size_t longest_name = 32;

std::regex names_of_axis(int axis) {
  return std::regex(fmt::format("{0}{1}|{1}{0}|points{2}", value_names[axis],
                                "(pos|position|coord|coordinate)?", axis));
}

bool is_name_of(std::size_t value, std::string_view name) {
  // Mg and m_g may be magnesium and a magnitude.
  static const std::array patterns{
      names_of_axis(0), names_of_axis(1), names_of_axis(2),
      std::regex("(?!mg$)(particle)?(m|mass|masses|weight)(kg|g|msun|msol|solar|amu)?")};
  return std::regex_match(bare_name(name), patterns[value]);
}

bool may_be_mass(std::string_view name) {
  static const std::regex pattern("mass(?!ive)|weight(?!ed)|msun|^mstar|^m_(?![xyz]$)",
                                  std::regex::icase);
  return std::regex_search(name.begin(), name.end(), pattern);
}

/// The flag for a table of this width, with x, y and z from column `first`.
std::string example(std::size_t first, std::size_t width) {
  std::string list = first == 0 ? "x,y,z" : "_,x,y,z";
  for (std::size_t column = first + 3; column < std::min<std::size_t>(width, 20); ++column)
    list += ",_";
  return "name each, as in --columns " + list;
}

/// Refuses names that do not have x, y and z, or have a value twice.
Columns complete(Columns columns, const Fields& names) {
  if (columns.axes() != 3) {
    refuse("the header does not name x, y and z: {}",
           example(columns.width > 3 ? 1 : 0, columns.width));
  }
  for (std::size_t value = 0; value < value_names.size(); ++value) {
    if (std::ranges::count_if(names, std::bind_front(is_name_of, value)) > 1)
      refuse("two columns are named as {}: choose one with --columns", value_names[value]);
  }
  return columns;
}

/// Also refuses names that leave the mass in doubt.
Columns from_header(Columns columns, const Fields& names) {
  columns = complete(columns, names);
  columns.names.assign(names.begin(), names.end());
  const auto doubtful = std::ranges::find_if(names, may_be_mass);
  if (columns.places[mass] || doubtful == names.end()) return columns;
  if (std::ranges::count_if(names, may_be_mass) > 1 ||
      !is_one_of(bare_name(*doubtful), {"mstar", "stellarmass"})) {
    refuse("the column {} may be the mass: name each, as in --columns x,y,z,mass or x,y,z,_",
           excerpt(*doubtful));
  }
  columns.places[mass] = doubtful - names.begin();
  return columns;
}

}  // namespace

std::string bare_name(std::string_view name) {
  std::string bare;
  for (const unsigned char c : name.substr(0, name.find_first_of("(["))) {
    if (std::isalnum(c) != 0) bare += static_cast<char>(std::tolower(c));
  }
  return bare;
}

Columns named_columns(const Fields& names) {
  Columns columns{filled_width(names)};
  for (std::size_t column = columns.width; column-- > 0;) {
    for (std::size_t value = 0; value < value_names.size(); ++value) {
      if (is_name_of(value, names[column])) columns.places[value] = column;
    }
  }
  return columns;
}

Columns lettered_columns(const Fields& names) {
  Columns columns = named_columns(names);
  std::map<std::string, Columns> patterns;  // such as p? for px, py and pz
  for (std::size_t column = 0; column < columns.width && columns.axes() != 3; ++column) {
    const std::string name = bare_name(names[column]).substr(0, longest_name);
    for (std::size_t at = 0; (at = name.find_first_of("xyz", at)) != name.npos; ++at) {
      Columns& found = patterns[std::string(name).replace(at, 1, "?")];
      found.places[name[at] - 'x'] = column;
      if (found.axes() == 3) std::copy_n(found.places.begin(), 3, columns.places.begin());
    }
  }
  return columns;
}

Columns header_columns(const Fields& names, const std::optional<Columns>& given) {
  if (given && given->width != names.size())
    refuse("it has {} columns, but --columns names {}", names.size(), given->width);
  return given ? *given : from_header(named_columns(names), names);
}

Columns table_header_columns(const Fields& names) {
  Columns columns = named_columns(names);
  std::vector<std::size_t> others;
  bool has_only_coordinates = true;
  for (std::size_t column = 0; column < columns.width; ++column) {
    const std::string name = bare_name(names[column]);
    if (is_one_of(name, {"id", "index", "t", "time", "step", "theta", "phi", "ra", "dec"})) {
      has_only_coordinates = false;
    } else if (column != columns.places[mass] && !name.empty() && !may_be_mass(names[column])) {
      others.push_back(column);
    }
  }
  if (columns.axes() == 0 && others.size() == 3) {
    columns = lettered_columns(names);
    if (columns.axes() == 0 && has_only_coordinates &&
        columns.places[mass].value_or(others[2]) >= others[2]) {
      std::ranges::copy(others, columns.places.begin());
    }
  }
  return from_header(columns, names);
}

Columns given_columns(const std::string& list) {
  const Fields names = fields_of(list, ',');
  if (named_columns(names).axes() != 3) refuse("--columns must name x, y and z");
  return complete({names.size(), named_columns(names).places}, names);
}

std::optional<Columns> property_columns(std::string_view comment) {
  constexpr std::string_view key = "Properties=";
  const std::size_t start = comment.find(key);
  if (start == comment.npos) return {};
  std::string_view list = comment.substr(start + key.size());
  if (list.starts_with('"')) list.remove_prefix(1);
  const Fields parts = fields_of(list.substr(0, list.find_first_of("\" \t\r")), ':');
  Fields names;
  for (std::size_t i = 0; i + 2 < parts.size(); i += 3) {
    const std::uint64_t width = parse_count(parts[i + 2]).value_or(0);
    if (width < 1 || width > 255)
      refuse("Properties= is not a list of name:type:count, with counts from 1 to 255");
    if (parts[i] == "pos" && width == 3) {
      names.insert(names.end(), {"x", "y", "z"});
    } else {
      // No other name is an axis: Z is the atomic number.
      const bool is_mass = width == 1 && is_name_of(mass, parts[i]);
      names.insert(names.end(), width, is_mass ? parts[i] : "_");
    }
  }
  return complete(named_columns(names), names);
}

Columns plain_columns(std::size_t first, std::size_t width) {
  if (width < first + 3) refuse("the row has {} of the 3 values x, y and z", width - first);
  if (width > first + 4) refuse("there are {} columns: {},mass", width, example(first, width - 1));
  Columns columns{width};
  for (std::size_t column = first; column < width; ++column)
    columns.places[column - first] = column;
  return columns;
}

std::string describe_places(const Columns& columns) {
  std::vector<std::size_t> numbers;
  for (const auto& place : columns.places) {
    if (place) numbers.push_back(*place + 1);
  }
  return fmt::format("{} in columns {}",
                     fmt::join(std::span(value_names).first(numbers.size()), ", "),
                     fmt::join(numbers, ", "));
}

std::string describe_names(const Columns& columns) {
  std::vector<std::string> read;
  for (const auto& place : columns.places) {
    if (place) read.push_back(excerpt(columns.names[*place]));
  }
  const std::size_t others = columns.width - read.size();
  return fmt::format("{}{}", fmt::join(read, ", "),
                     others == 0 ? "" : fmt::format(", and {} not read", others));
}

}  // namespace morton
