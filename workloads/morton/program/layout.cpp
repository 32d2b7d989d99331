// From one row of a text to its point.
#include "workloads/morton/program/layout.hpp"

#include <cctype>

namespace morton {
namespace {

/// Whether the row has a field for each column.
bool split_row(std::string_view row, const Layout& layout, Fields& fields) {
  const std::size_t width = layout.columns.width;
  const auto fits = [&] { return fields.size() >= width && filled_width(fields) <= width; };
  split_fields(row, layout.separator, fields);
  if (fits() || layout.separator != '\t') return fits();
  // Tabs and blanks may align the columns, but a blank may also be part of a name.
  split_fields(row, ' ', fields);
  const bool may_have_name = row.find(' ') != row.npos && !std::ranges::all_of(fields, is_number);
  if (may_have_name) split_fields(row, '\t', fields);
  return fits();
}

bool is_label_of_total(std::string_view field) {
  return !field.empty() && std::isalpha(field[0] & 0xff) != 0 &&
         is_one_of(bare_name(field),
                   {"total", "totals", "subtotal", "grandtotal", "sum", "mean", "average"});
}

/// What a row may be other than a point, or null.
const char* doubt_about(std::string_view row, const Fields& fields) {
  if (!is_row(row)) return "a comment";
  return std::ranges::any_of(fields, is_label_of_total) ? "a total" : nullptr;
}

void unscale(Point& point, const Cell& cell) {
  const Point fractions = point;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    double offset = 0;
    for (std::size_t edge = 0; edge < 3; ++edge)
      offset += fractions.position[edge] * cell.edges[edge][axis];
    point.position[axis] = cell.origin[axis] + offset;
    if (!is_usable(point.position[axis]))
      refuse("in the box, {} is not {}", value_names[axis], usable_range);
  }
}

}  // namespace

bool is_marked_row(std::string_view line, const Layout& layout) {
  const auto& places = layout.columns.places;
  const std::size_t after_mark = trimmed(line).find_first_not_of("#/%");
  if (is_row(line) || layout.count || after_mark == line.npos || trimmed(line)[after_mark] == ' ')
    return false;
  Fields fields;
  return split_row(line, layout, fields) && std::ranges::all_of(places, [&](const auto& place) {
           return !place || is_number(fields[*place]);
         });
}

std::optional<Point> parse_point(std::string_view row, const Layout& layout, Fields& fields) {
  const Columns& columns = layout.columns;
  const bool fits = split_row(row, layout, fields);
  if (const char* doubt =
          layout.doubtful_rows == DoubtfulRows::keep ? nullptr : doubt_about(row, fields)) {
    if (layout.doubtful_rows == DoubtfulRows::skip) return {};
    refuse("{} may be a point or {}: {}", excerpt(trimmed(row)), doubt, how_to_settle);
  }
  if (!fits) {
    refuse("expected {} fields, but {} has {}", columns.width, excerpt(trimmed(row)),
           filled_width(fields));
  }
  const auto is_nan = [&](std::size_t axis) {
    return std::isnan(parse_number(fields[*columns.places[axis]], '.').value_or(0));
  };
  if (layout.has_gaps && is_nan(0) && is_nan(1) && is_nan(2)) return {};
  Point point{};
  for (std::size_t value = 0; value < value_names.size() && columns.places[value]; ++value) {
    const std::string_view field = fields[*columns.places[value]];
    const auto number = parse_number(field, layout.decimal_mark);
    if (!number || !is_usable(*number)) {
      refuse("{} is {}, not {}{}", value_names[value], excerpt(field), usable_range,
             !number && is_number(field) ? " with the decimal mark of the first rows" : "");
    }
    value_in(point, value) = *number;
  }
  if (layout.scaled_to) unscale(point, *layout.scaled_to);
  return point;
}

}  // namespace morton
