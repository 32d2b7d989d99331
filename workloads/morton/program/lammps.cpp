// The text dumps of LAMMPS: frames of sections, each of which starts with "ITEM:".
#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

bool is_item(std::string_view line) { return trimmed(line).starts_with("ITEM:"); }

/// `section` is the title of BOX BOUNDS and its lines.
Cell read_cell(const std::vector<Fields>& section) {
  if (section.size() != 4) refuse("scaled coordinates need three lines of BOX BOUNDS");
  const auto has = [&](std::string_view word) { return std::ranges::count(section[0], word) != 0; };
  const auto number = [&](std::size_t row, std::size_t column) {
    const Fields& words = section[1 + row];
    const auto value = column < words.size() ? parse_number(words[column], '.') : std::nullopt;
    if (!value) refuse("line {} of BOX BOUNDS lacks a number", 1 + row);
    return *value;
  };
  Cell cell{};
  if (has("abc")) {  // each line is an edge, and a coordinate of the origin
    for (std::size_t i = 0; i < 3; ++i) {
      cell.edges[i] = {number(i, 0), number(i, 1), number(i, 2)};
      cell.origin[i] = number(i, 3);
    }
    return cell;
  }
  if (has("xy")) {
    cell.edges[1][0] = number(0, 2);
    cell.edges[2] = {number(1, 2), number(2, 2), 0};
  }
  // The bounds are those of the upright box round the tilted one.
  for (std::size_t axis = 0; axis < 3; ++axis) {
    double low = number(axis, 0);
    double high = number(axis, 1);
    for (const auto& edge : cell.edges) (edge[axis] < 0 ? low : high) -= edge[axis];
    cell.origin[axis] = low;
    cell.edges[axis][axis] = high - low;
  }
  return cell;
}

/// Coordinates are x, or xu if unwrapped, or else xs or xsu, which are fractions of the box.
Columns atom_columns(const Fields& names, const std::optional<Columns>& given) {
  for (const std::string_view kind : {"", "u", "s", "su"}) {
    Fields plain = names;
    for (std::string_view& name : plain) {
      if (name.find_first_of("xyz") == 0 && name.substr(1) == kind) name = name.substr(0, 1);
    }
    if (given || named_columns(plain).axes() != 3) continue;
    Columns columns = header_columns(plain);
    columns.names.assign(names.begin(), names.end());
    return columns;
  }
  return header_columns(names, given);
}

bool are_scaled(const Columns& columns, const Fields& names) {
  const auto scaled =
      std::count_if(columns.places.begin(), columns.places.begin() + 3, [&](const auto& place) {
        return is_one_of(names[*place], {"xs", "ys", "zs", "xsu", "ysu", "zsu"});
      });
  if (scaled % 3 != 0) refuse("only some of x, y and z are scaled: choose others with --columns");
  return scaled != 0;
}

}  // namespace

bool is_lammps_dump(Lines head) {
  return std::ranges::any_of(head, [](const HeadLine& line) {
    return is_item(line.text) && line.text.find("TIMESTEP") != line.text.npos;
  });
}

Layout lammps_layout(const InputFile& file, Lines head, const std::optional<Columns>& given) {
  Layout layout{.format = "LAMMPS", .may_follow = is_item, .has_frames = true};
  std::vector<Fields> box;
  Fields title;
  const auto is_in = [&](std::string_view section) {
    return title.size() > 1 && title[1] == section;
  };
  for (const HeadLine& line : head) {
    if (!is_row(line.text)) continue;
    if (is_item(line.text)) title = fields_of(line.text);
    file.at_line(line.place.line, [&] {
      if (is_in("BOX")) box.push_back(fields_of(line.text));
      if (is_in("TIMESTEP") && !is_item(line.text)) layout.timestep = required_count(line.text);
      if (is_in("NUMBER") && !is_item(line.text)) {
        if (title.back() != "ATOMS")
          refuse("this LAMMPS dump lists no atoms: use dump atom or dump custom");
        layout.count = required_count(line.text);
        layout.count_line = line.place.line;
      }
      if (!is_in("ATOMS")) return;
      if (!layout.count) refuse("ITEM: NUMBER OF ATOMS must come first");
      const Fields names(title.begin() + 2, title.end());
      layout.columns = atom_columns(names, given);
      if (are_scaled(layout.columns, names)) layout.scaled_to = read_cell(box);
    });
    layout.start = line.next;
    if (is_in("ATOMS")) return layout;
  }
  file.fail("this LAMMPS dump has no ITEM: ATOMS");
}

}  // namespace morton
