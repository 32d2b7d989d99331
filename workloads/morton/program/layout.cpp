#include "workloads/morton/program/layout.hpp"

#include <algorithm>
#include <charconv>
#include <span>

namespace morton {
namespace {

using Lines = std::span<const HeadLine>;

bool is_number(std::string_view field) {
  return parse_number(field, '.') || parse_number(field, ',');
}

bool marks_missing_value(std::string_view field) {
  constexpr std::array marks{"NA", "N/A", "n/a", "null", "NULL", "None"};
  return std::ranges::find(marks, field) != marks.end() || is_formula_error(field);
}

/// A line, split in the way that gives the most numbers.
struct Guess {
  explicit Guess(std::string_view line) {
    for (const char candidate : {';', '\t', ',', '|', ' '}) {
      Fields trial;
      split_fields(line, candidate, trial);
      trial.resize(filled_width(trial));
      const auto found = static_cast<std::size_t>(std::ranges::count_if(trial, is_number));
      // Tabs that only align the columns leave empty fields.
      const bool has_gaps = separator == '\t' && std::ranges::count(fields, "") != 0;
      const bool is_unsplit = fields.size() < 2 && trial.size() > 1;
      if (found < numbers || (found == numbers && !has_gaps && !is_unsplit && !fields.empty())) {
        continue;
      }
      separator = candidate;
      fields = trial;
      numbers = found;
    }
  }

  /// Generous, so that a damaged first row is an error, and is not skipped as a title.
  [[nodiscard]] bool is_data() const {
    const std::size_t values = numbers + std::ranges::count_if(fields, marks_missing_value);
    return 2 * values > fields.size() ||
           (separator != ' ' && (values >= 3 || is_number(fields[0])));
  }

  char separator = ' ';
  Fields fields;
  std::size_t numbers = 0;
};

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

/// A header may be a comment, and may have units between its names.
Fields header_names(std::string_view line, char separator) {
  if (!is_row(line)) line.remove_prefix(std::min(line.find_first_not_of(" #/%"), line.size()));
  Fields names;
  split_fields(line, separator == '\t' && line.find('\t') == line.npos ? ' ' : separator, names);
  const auto is_unit = [](std::string_view name) { return name.find_first_of("([") == 0; };
  if (separator == ' ') std::erase_if(names, is_unit);
  return names;
}

bool is_header(std::string_view line) {
  const Fields names = header_names(line, Guess(line).separator);
  const auto is_axis = [](std::string_view name) { return named_columns({name}).axes() != 0; };
  return is_row(line) && std::ranges::count_if(names, is_axis) >= 3;
}

/// The first row of data, or the end. Straight after a header, one number makes a row data.
Lines::iterator first_point(Lines lines) {
  bool follows_header = false;
  return std::ranges::find_if(lines, [&](const HeadLine& line) {
    if (!is_row(line.text)) return false;
    const Guess guess(line.text);
    if (guess.is_data() || (follows_header && guess.numbers != 0)) return true;
    follows_header = guess.separator != ' ' && is_header(line.text);
    return false;
  });
}

/// `above` are the lines before the row, the first `free_text` of them no header for certain.
std::optional<Columns> header_columns(const InputFile& file, Lines above, std::size_t free_text,
                                      const Guess& row) {
  const std::size_t width = row.fields.size();
  const HeadLine* unknown_header = nullptr;
  for (std::size_t i = above.size(); i-- > 0;) {
    const Fields names = header_names(above[i].text, row.separator);
    const bool is_comment = i < free_text || !is_row(above[i].text);
    const bool fits = filled_width(names) == width;
    if (!fits && (is_comment || (row.separator == ' ' && names.size() > 4))) continue;
    const Columns columns = named_columns(names);
    if (columns.axes() == 3) return columns;
    const bool is_plain = columns.axes() == 0 && (width == 3 || columns.places[3] == width - 1);
    if (fits && !is_comment && !is_plain) unknown_header = &above[i];
  }
  if (unknown_header != nullptr && width >= 3) {
    file.fail_at(unknown_header->place.line,
                 "the header does not name x, y and z: name each column, as in --columns _,x,y,z");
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
  const Guess row(first->text);
  Layout layout{.start = first->place, .separator = row.separator, .announced = announced};
  try {
    const auto named = given ? given : header_columns(file, {lines.begin(), first}, free_text, row);
    layout.columns = named ? *named : unnamed_columns({first, lines.end()}, row, free_text == 2);
  } catch (const std::invalid_argument& problem) {
    file.fail_at(first->place.line, problem.what());
  }
  layout.decimal_mark = find_decimal_mark(file, {first, lines.end()}, layout);
  return layout;
}

}  // namespace morton
