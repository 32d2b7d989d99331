#include "workloads/morton/program/input.hpp"

#include <charconv>

#include "workloads/morton/program/guess.hpp"
#include "workloads/morton/program/layout.hpp"
#include "workloads/morton/program/npy.hpp"

namespace morton {
namespace {

template <class... Arguments>
[[noreturn]] void refuse_row(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

Point parse_point(std::string_view row, const Layout& layout, Fields& fields) {
  const Columns& columns = layout.columns;
  split_fields(row, layout.separator, fields);
  const auto fits = [&] {
    return fields.size() >= columns.width && filled_width(fields) <= columns.width;
  };
  if (!fits() && layout.separator == '\t') {
    // Tabs and blanks may align the columns, but a blank may also be part of a name.
    split_fields(row, ' ', fields);
    const bool may_have_name = row.find(' ') != row.npos && !std::ranges::all_of(fields, is_number);
    if (may_have_name) split_fields(row, '\t', fields);
  }
  if (!fits()) {
    refuse_row("expected {} fields, but {} has {}", columns.width, excerpt(trimmed(row)),
               filled_width(fields));
  }
  Point point{};
  for (std::size_t value = 0; value < value_names.size() && columns.places[value]; ++value) {
    const std::string_view field = fields[*columns.places[value]];
    const auto number = parse_number(field, layout.decimal_mark);
    if (!number || !is_usable(*number)) {
      const bool has_other_mark = !number && (parse_number(field, '.') || parse_number(field, ','));
      refuse_row("{} is {}, not {}{}", value_names[value], excerpt(field), usable_range,
                 has_other_mark ? " with the decimal mark of the first rows" : "");
    }
    value_in(point, value) = *number;
  }
  return point;
}

std::string describe(const Layout& layout) {
  std::vector<std::size_t> columns;
  for (const auto& place : layout.columns.places) {
    if (place) columns.push_back(*place + 1);
  }
  return fmt::format("from line {}, with {} in columns {}", layout.start.line,
                     fmt::join(std::span(value_names).first(columns.size()), ", "),
                     fmt::join(columns, ", "));
}

/// Without the quotes and separators that a spreadsheet adds, or a prefix.
std::string_view code_text(std::string_view row) {
  constexpr std::string_view padding = " \t\r\",;";
  row = row.substr(0, row.find(" #"));
  row = row.substr(0, row.find_last_not_of(padding) + 1);
  row.remove_prefix(std::min(row.find_first_not_of(padding), row.size()));
  return row.starts_with("0x") || row.starts_with("0X") ? row.substr(2) : row;
}

Code parse_code(std::string_view row, int bits) {
  const std::string_view text = code_text(row);
  Code code = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), code, 16);
  if (end != text.end() || error == std::errc::invalid_argument) {
    refuse_row("{} is not a hexadecimal code", excerpt(trimmed(row)));
  }
  if (error != std::errc() || code > largest_code(bits)) {
    refuse_row("{} is above {:x}, the largest {}-bit code", excerpt(text), largest_code(bits),
               bits);
  }
  return code;
}

/// A title has a word of letters that are not all hexadecimal. A damaged code has digits in it.
bool is_title(std::string_view line) {
  Fields words;
  split_fields(line, ' ', words);
  return std::ranges::any_of(words, [](std::string_view word) {
    word = code_text(word);
    return word.find_first_of("0123456789") == word.npos &&
           word.find_first_not_of("abcdefABCDEF") != word.npos;
  });
}

Place first_code(const InputFile& file) {
  for (const HeadLine& line : read_head(file)) {
    if (is_row(line.text) && !is_title(line.text)) return line.place;
  }
  fail_without_rows(file, "codes");
}

/// Ranks on different hosts may find different files under one name.
InputFile open_together(Context& context, const std::string& path) {
  std::optional<InputFile> file;
  context.together([&] { file.emplace(path); });
  const auto sizes = context.all_gather(file->size());
  context.together([&] {
    if (file->size() != sizes[0]) file->fail("its size differs between the ranks");
  });
  return std::move(*file);
}

}  // namespace

PointsRead read_points(Context& context, const std::string& path, const std::string& columns) {
  const Context::Timer timer(context, "read");
  const InputFile file = open_together(context, path);
  Array<Point> points;
  std::optional<Layout> layout;
  context.together([&] {
    const auto given = columns.empty() ? std::nullopt : std::optional(given_columns(columns));
    if (is_npy(file)) {
      points = read_npy(context, file, given);
    } else {
      layout = find_layout(file, given);
    }
  });
  if (!layout) return {std::move(points), ""};

  const Index total = read_rows(
      context, file, layout->start, [&](std::size_t rows) { points = host_array<Point>(rows); },
      [&](std::string_view row, std::size_t number, Fields& fields) {
        points.data()[number] = parse_point(row, *layout, fields);
      });
  context.together([&] {
    if (layout->announced.value_or(total) == total) return;
    file.fail_at(1, fmt::format("it announces {} points, but has {}{}", *layout->announced, total,
                                total < *layout->announced ? ", so it is truncated" : ""));
  });
  return {std::move(points), describe(*layout)};
}

Array<Code> read_codes(Context& context, const std::string& path, int bits) {
  const Context::Timer timer(context, "read");
  const InputFile file = open_together(context, path);
  Place start{};
  context.together([&] { start = first_code(file); });
  Array<Code> codes;
  read_rows(
      context, file, start, [&](std::size_t rows) { codes = host_array<Code>(rows); },
      [&](std::string_view row, std::size_t number, Fields& /*fields*/) {
        codes.data()[number] = parse_code(row, bits);
      });
  return codes;
}

}  // namespace morton
