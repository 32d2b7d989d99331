#include "workloads/morton/program/layout.hpp"

#include <algorithm>
#include <charconv>
#include <span>

#include "workloads/morton/program/guess.hpp"

namespace morton {
namespace {

using Lines = std::span<const HeadLine>;

std::optional<Index> lone_count(std::string_view line) {
  line = trimmed(line);
  Index count = 0;
  const auto [end, error] = std::from_chars(line.begin(), line.end(), count);
  return error == std::errc() && end == line.end() ? std::optional(count) : std::nullopt;
}

/// After its count, a chemist's file has a line of free text, and a scanner's has none.
bool starts_with_point(Lines lines) {
  const Guess first(lines[0].text);
  if (first.numbers < 3 || first.numbers != first.fields.size()) return false;
  if (lines.size() == 1 || !is_row(lines[1].text)) return true;
  const Guess second(lines[1].text);
  return second.numbers == first.numbers && second.fields.size() == first.numbers;
}

/// A header may be a comment, start with a label such as "Columns: ", and have units between names.
Fields header_names(std::string_view line, char separator) {
  if (!is_row(line)) line.remove_prefix(std::min(line.find_first_not_of(" #/%"), line.size()));
  if (line.find(": ") < line.find_first_of("\t,;|\"([")) line.remove_prefix(line.find(": ") + 2);
  Fields names;
  split_fields(line, separator == '\t' && line.find('\t') == line.npos ? ' ' : separator, names);
  const auto is_unit = [](std::string_view name) { return name.find_first_of("([") == 0; };
  if (separator == ' ') std::erase_if(names, is_unit);
  return names;
}

bool has_axes(const Fields& names) {
  const auto is_axis = [](std::string_view name) { return named_columns({name}).axes() != 0; };
  return std::ranges::count_if(names, is_axis) >= 3;
}

/// A header need not have the separator of the rows.
Fields names_over(const Guess& row, std::string_view line) {
  Fields names = header_names(line, row.separator);
  if (has_axes(names)) return names;
  for (const char separator : separators) {
    Fields others = header_names(line, separator);
    if (has_axes(others) && filled_width(others) == row.fields.size()) return others;
  }
  return names;
}

Fields words_of(std::string_view line) {
  constexpr std::string_view marks = " \t\r,;|:=()[]#/%";
  Fields words;
  for (std::size_t at = 0; (at = line.find_first_not_of(marks, at)) != line.npos;) {
    words.push_back(line.substr(at, line.find_first_of(marks, at) - at));
    at += words.back().size();
  }
  return words;
}

bool mentions_axes(const HeadLine& line) { return has_axes(words_of(line.text)); }

/// Whether a line that is no header, such as "# we list id x y z", casts doubt on the usual order.
bool hints_at_other_order(std::string_view line, const Guess& row) {
  const Fields words = words_of(line);
  std::array<std::ptrdiff_t, 4> at{};
  for (std::size_t value = 0; value < at.size(); ++value) {
    const auto is_value = [&](std::string_view word) {
      return named_columns({word}).places[value].has_value();
    };
    at[value] = std::ranges::find_if(words, is_value) - words.begin();
  }
  const auto [x, y, z, mass] = at;
  if (std::max({x, y, z}) == std::ssize(words)) return false;
  const bool is_x_first = x == 0 || row.fields.size() == 3 || !is_number(row.fields[0]) ||
                          (z < mass && mass < std::ssize(words));
  return x > y || y > z || !is_x_first;
}

/// The first row of data, or the end. Straight after a header, one number makes a row data.
Lines::iterator first_point(Lines lines) {
  // Words between blanks may be a title, so they head only a row of as many fields.
  Fields header;
  bool is_sure = false;
  return std::ranges::find_if(lines, [&](const HeadLine& line) {
    if (!is_row(line.text)) return false;
    const Guess guess(line.text);
    const bool follows_header =
        has_axes(header) && (is_sure || header.size() == guess.fields.size());
    if (guess.is_data() || (follows_header && guess.numbers != 0)) return true;
    header = header_names(line.text, guess.separator);
    is_sure = guess.separator != ' ';
    return false;
  });
}

/// Whether a row's empty fields come of tabs that align its columns, and are not empty cells.
bool tabs_only_align(const Guess& row, Lines above, const std::optional<Columns>& given) {
  Fields words;
  split_fields(row.line, ' ', words);
  const std::size_t width = words.size();
  if (row.separator != '\t' || width != row.filled() || width == row.fields.size()) return false;
  if (given) return given->width == width;
  for (std::size_t i = above.size(); i-- > 0;) {
    const Fields cells = header_names(above[i].text, '\t');
    if (!has_axes(cells)) continue;
    const auto is_not_missing = [](auto name, auto cell) { return name.empty() || !cell.empty(); };
    if (cells.size() == row.fields.size()) {
      return std::ranges::equal(cells, row.fields, is_not_missing) &&
             header_names(above[i].text, ' ').size() == width;
    }
    if (header_names(above[i].text, ' ').size() == width) return true;
  }
  return width == 3 || (width == 4 && !is_number(words[0]));
}

/// Whether the first row is 0, 1, 2 and so on, with decimals below: pandas names columns so.
bool may_number_columns(Lines rows, const Guess& first) {
  const auto names = std::span(first.fields).subspan(first.fields[0].empty() ? 1 : 0);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  const char* const marks = first.separator == ',' ? "." : ".,";
  return names.size() >= 3 && std::ranges::any_of(rows, [&](const HeadLine& row) {
           return is_row(row.text) && row.text.find_first_of(marks) != std::string::npos;
         });
}

/// `above` are the lines before the row, the first `free_text` of them no header for certain.
std::optional<Columns> header_columns(const InputFile& file, Lines above, std::size_t free_text,
                                      const Guess& row) {
  const std::size_t width = row.fields.size();
  const HeadLine* unknown_header = nullptr;
  const HeadLine* hint = nullptr;
  for (std::size_t i = above.size(); i-- > 0;) {
    const Fields names = names_over(row, above[i].text);
    const bool is_comment = i < free_text || !is_row(above[i].text);
    const bool fits = filled_width(names) == width;
    if (hints_at_other_order(above[i].text, row)) hint = &above[i];
    if (!fits && (is_comment || (row.separator == ' ' && names.size() > 4))) continue;
    const Columns columns = named_columns(names);
    if (columns.axes() == 3) {
      if (!columns.places[3]) refuse_doubtful_mass(names);
      return columns;
    }
    const bool is_plain = columns.axes() == 0 && (width == 3 || columns.places[3] == width - 1);
    if (fits && !is_comment && !is_plain) unknown_header = &above[i];
  }
  if (unknown_header != nullptr && width >= 3) {
    file.fail_at(unknown_header->place.line,
                 "the header does not name x, y and z: name each column, as in --columns _,x,y,z");
  }
  if (hint != nullptr && width >= 3) {
    file.fail_at(hint->place.line,
                 "this names x, y and z, but does not fit the rows: name each column, as in "
                 "--columns _,x,y,z");
  }
  return {};
}

Columns unnamed_columns(Lines rows, const Guess& first, bool is_chemists) {
  // One damaged x must not turn its column into labels.
  bool has_labels = first.fields.size() > 3;
  bool has_atomic_numbers =
      is_chemists && has_labels && rows[0].text.find('.') != std::string::npos;
  Fields fields;
  for (const HeadLine& row : rows) {
    split_fields(row.text, first.separator, fields);
    if (!is_row(row.text) || fields.size() != first.fields.size()) continue;
    has_labels = has_labels && !is_number(fields[0]);
    has_atomic_numbers = has_atomic_numbers && lone_count(fields[0]);
  }
  if (has_atomic_numbers) {
    throw std::invalid_argument(
        "the first column may be x or an element: name each, as in --columns _,x,y,z");
  }
  return plain_columns(has_labels ? 1 : 0, first.fields.size());
}

/// Whether it could be a whole number with a comma after its thousands.
bool may_be_grouped(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const std::size_t comma = number.find(',');
  return comma <= 3 && comma + 4 == number.size() && number.front() != '0';
}

char find_decimal_mark(const InputFile& file, Lines rows, const Layout& layout) {
  const HeadLine* doubtful = nullptr;
  bool has_whole_numbers = false;
  Fields fields;
  for (const HeadLine& row : rows) {
    if (!is_row(row.text)) continue;
    split_fields(row.text, layout.separator, fields);
    for (const auto& place : layout.columns.places) {
      if (!place || *place >= fields.size() || !is_number(fields[*place])) continue;
      const std::string_view number = fields[*place];
      if (number.find('.') != number.npos) return '.';
      if (number.find(',') == number.npos) {
        has_whole_numbers = true;
      } else if (!may_be_grouped(number)) {
        return ',';
      } else if (doubtful == nullptr) {
        doubtful = &row;
      }
    }
  }
  if (doubtful == nullptr) return '.';
  if (!has_whole_numbers) return ',';
  file.fail_at(doubtful->place.line,
               "a comma here may mark decimals or thousands: write the numbers without commas");
}

}  // namespace

Layout find_layout(const InputFile& file, const std::optional<Columns>& given) {
  const std::vector<HeadLine> head = read_head(file);
  const Lines lines(head);
  const auto announced = head.empty() ? std::nullopt : lone_count(head[0].text);
  std::size_t free_text = 0;
  if (announced) free_text = lines.size() == 1 || starts_with_point(lines.subspan(1)) ? 1 : 2;

  const auto first = first_point(lines.subspan(free_text));
  if (first == lines.end()) fail_without_rows(file, "rows of x, y and z");
  const Lines above(lines.begin(), first);
  const Lines rows(first, lines.end());
  Guess row(first->text);
  if (!announced && may_number_columns(rows, row) && std::ranges::none_of(above, mentions_axes)) {
    file.fail_at(first->place.line,
                 "this may be a point, or a header that numbers the columns: put # before a "
                 "header, or a header such as x,y,z above a point");
  }
  if (tabs_only_align(row, above, given)) {
    row.separator = ' ';
    std::erase(row.fields, "");
  }
  Layout layout{.start = first->place, .separator = row.separator, .announced = announced};
  try {
    auto named = given || free_text != 2 ? given : property_columns(head[1].text);
    if (!named) named = header_columns(file, above, free_text, row);
    layout.columns = named ? *named : unnamed_columns(rows, row, free_text == 2);
  } catch (const std::invalid_argument& problem) {
    file.fail_at(first->place.line, problem.what());
  }
  layout.decimal_mark = find_decimal_mark(file, rows, layout);
  return layout;
}

}  // namespace morton
