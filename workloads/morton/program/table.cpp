// The layout of a table, by the rules that docs/morton.md states.
#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

constexpr std::array separators{';', '\t', ',', '|', ' '};

std::size_t count_numbers(const Fields& fields) { return std::ranges::count_if(fields, is_number); }

bool is_missing_value(std::string_view field) {
  return is_one_of(field, {"NA", "N/A", "n/a", "null", "NULL", "None"}) || is_formula_error(field);
}

/// A line, split by the separator that gives the most numbers.
struct Row {
  explicit Row(std::string_view text) : line(text) {
    for (const char candidate : separators) {
      const Fields trial = fields_of(line, candidate);
      const std::size_t found = count_numbers(trial);
      // Between tabs, a name such as HD 123 is one field.
      if (candidate == ' ' && separator == '\t' && numbers >= 2 && found < trial.size()) break;
      if (found < numbers || (found == numbers && width > 1)) continue;
      std::tie(separator, fields, numbers) = std::tie(candidate, trial, found);
      width = filled_width(fields);
    }
    const Fields words = fields_of(line);
    const bool may_align = separator == '\t' &&
                           std::ssize(words) + std::ranges::count(fields, "") == std::ssize(fields);
    aligned_width = may_align ? words.size() : width;
  }

  [[nodiscard]] bool fits(const Fields& names) const {
    const std::size_t named = filled_width(names);
    return named >= 3 && (named == width || named == aligned_width);
  }

  /// Generous, so that a damaged first row is an error, and is not skipped as a title.
  [[nodiscard]] bool is_data() const {
    const std::size_t values = numbers + std::ranges::count_if(fields, is_missing_value);
    // Such as 1.5 -- --, or Fortran's 1.5-100.25-200.75, but not a date.
    const auto has = [&](const char* any) { return line.find_first_of(any) != line.npos; };
    const bool has_figures_alone =
        line.find_first_not_of("0123456789.,;|+-*?eEdD \t\r") == line.npos &&
        (numbers != 0 || (has("0123456789") && has(".") && has("-")));
    return 2 * values > width || has_figures_alone ||
           (separator != ' ' && (values >= 3 || is_number(fields[0])));
  }

  std::string_view line;
  char separator = ' ';
  Fields fields;
  std::size_t numbers = 0;
  std::size_t width = 0;
  /// The width if several tabs together only align the columns, and are not empty cells.
  std::size_t aligned_width = 0;
};

/// A header may be a comment, start with "Fields: " or "Columns are ", and have units between
/// names.
Fields header_names(std::string_view line, char separator) {
  if (!is_row(line)) line.remove_prefix(std::min(line.find_first_not_of(" #/%"), line.size()));
  for (const std::string_view label : {": ", "olumns are "}) {
    if (line.find(label) < line.find_first_of("\t,;|\"(["))
      line.remove_prefix(line.find(label) + label.size());
  }
  Fields names = fields_of(line, separator);
  if (separator == ' ')
    std::erase_if(names, [](auto name) { return name.find_first_of("([") == 0; });
  return names;
}

bool has_axes(const Fields& names) { return named_columns(names).axes() == 3; }

Fields words_of(std::string_view line) {
  constexpr std::string_view marks = " \t\r,;|:=()[]#/%";
  Fields words;
  for (std::size_t at = 0; (at = line.find_first_not_of(marks, at)) != line.npos;) {
    words.push_back(line.substr(at, line.find_first_of(marks, at) - at));
    at += words.back().size();
  }
  return words;
}

bool is_small_word(std::string_view word) {
  return is_one_of(bare_name(word), {"the", "of", "by", "for", "from", "in", "as", "and", "with"});
}

/// Whether the fields of a line that need not be a header are names, and no sentence.
bool are_names(const Fields& fields) {
  if (has_axes(fields)) return std::ranges::none_of(fields, is_small_word);
  return std::ranges::none_of(fields, [](std::string_view field) {
    return is_number(field) || std::ranges::any_of(words_of(field), is_small_word);
  });
}

/// The first row of data, or the end. Straight after a header, one number makes a row data.
Lines::iterator first_point(Lines lines) {
  Row above("");
  const auto first = std::ranges::find_if(lines, [&](const HeadLine& line) {
    if (!is_row(line.text)) return false;
    const Row row(line.text);
    // Words between blanks may be a title, so they head only a row of as many fields.
    const bool has_header =
        has_axes(above.fields) && (above.separator != ' ' || row.fits(above.fields));
    above = row;
    return row.is_data() || (has_header && row.numbers != 0);
  });
  if (first != lines.end()) return first;
  // Every label may start like a comment.
  return std::ranges::find_if(lines, [](const HeadLine& line) {
    const Row row(line.text);
    return !line.text.starts_with("# ") && row.numbers >= 3 && row.width > 3;
  });
}

/// The head of a table: the lines above its first point, and the rows from there on.
struct Table {
  Table(Lines above_points, Lines points) : above(above_points), rows(points), first(rows[0].text) {
    std::size_t count = 0;
    for (const HeadLine& line : rows) {
      const Fields fields = fields_of(line.text, first.separator);
      if (!is_row(line.text) || filled_width(fields) != first.width) continue;
      const auto number = parse_count(fields[0]);
      const bool is_quoted_alone = line.text.starts_with('"') && !trimmed(line.text).ends_with('"');
      has_labels = has_labels && (!is_number(fields[0]) || (number && is_quoted_alone));
      may_have_ids = may_have_ids && number;
      numbers_rows = number == ++count && numbers_rows;
    }
    numbers_rows = numbers_rows && count > 1;
  }

  Lines above;
  Lines rows;
  Row first;
  // What the first column holds in all rows, so that one damaged x does not make it labels.
  bool has_labels = first.width > 3;
  bool may_have_ids = first.width > 3;
  /// From 1, as R does.
  bool numbers_rows = true;
};

/// The names that a line gives to the columns, or none. Its separator may not be the rows'.
Fields names_over(const Table& table, std::string_view line, bool is_comment) {
  const Row& row = table.first;
  Fields own = header_names(line, row.separator);
  const auto is_empty = &std::string_view::empty;
  if (row.aligned_width < row.width && std::ranges::equal(own, row.fields, {}, is_empty, is_empty))
    std::erase(own, "");  // the same tabs align both
  const bool has_cells = !is_comment && row.separator != ' ';
  const bool ends_in_empty_cells =
      row.width >= 3 && row.width < filled_width(own) && filled_width(own) <= row.fields.size();
  if (has_cells ? row.fits(own) || ends_in_empty_cells : row.fits(own) && are_names(own))
    return own;
  for (const char separator : separators) {
    Fields names = header_names(line, separator);
    if (row.fits(names) && (is_comment || has_axes(names)) && are_names(names)) return names;
    // R leaves out the name of the column of row names.
    names.insert(names.begin(), "");
    const bool is_of_r = has_axes(names) || line.starts_with('"') || line.starts_with("V1");
    if (!is_comment && is_of_r && (table.has_labels || table.numbers_rows) && row.fits(names))
      return names;
  }
  // The rows are then wrong, and not the header.
  return !is_comment && has_axes(own) && (has_cells || own.size() <= 4) ? own : Fields();
}

/// Text such as "# we list id x y z" must agree with columns that were taken by their order alone.
void check_mentions(const InputFile& file, const Table& table, const Columns& columns) {
  Fields words;  // each column may have a line of its own
  for (const HeadLine& line : table.above) {
    const Fields own = words_of(line.text);
    const bool is_whole = lettered_columns(own).axes() == 3;
    if (is_whole) words.clear();
    words.insert(words.end(), own.begin(), own.end());
    if (!is_whole && &line != &table.above.back()) continue;
    const Columns named = lettered_columns(words);
    const auto& [x, y, z, mass] = named.places;
    // After "x y z" or "x, y, z in km", a fourth column is the mass, unless the first is an id.
    const bool implies_mass =
        z == 2 && (words.size() == 3 || is_small_word(words[3])) && !table.may_have_ids;
    words.clear();
    if (named.axes() != 3 || (x < y && y < z && (!columns.places[3] || z < mass || implies_mass)))
      continue;
    file.fail_at(line.place.line,
                 "this names x, y and z, but does not fit the rows: name each column, as in "
                 "--columns _,x,y,z");
  }
}

Columns unnamed_columns(const Table& table, bool is_chemists) {
  const Row& row = table.first;
  if (is_chemists && table.may_have_ids && row.line.find('.') != row.line.npos)
    refuse("the first column may be x or an element: name each, as in --columns _,x,y,z");
  // Four numbers with an empty field among them may be five columns.
  const bool is_aligned = row.aligned_width < row.width && row.numbers == 3 &&
                          row.aligned_width == (is_number(fields_of(row.line)[0]) ? 3 : 4);
  return is_aligned ? plain_columns(row.aligned_width - 3, row.aligned_width)
                    : plain_columns(table.has_labels ? 1 : 0, row.width);
}

/// By the header, or else by their order. The first `free_text` lines may say anything.
Columns find_columns(const InputFile& file, const Table& table, std::size_t free_text) {
  Fields header;
  std::uint64_t line = 0;
  for (std::size_t i = table.above.size(); i-- > 0 && !has_axes(header);) {
    const bool is_comment = i < free_text || !is_row(table.above[i].text);
    Fields names = names_over(table, table.above[i].text, is_comment);
    if (names.empty()) continue;
    if (!has_axes(names)) {
      const bool is_units = std::ranges::count(names, names[1]) > 1;  // as in kg m m m
      if (line != 0 || i < free_text || is_units) continue;
      // Three unknown names after row names pass for axes only in a comment, or before a mass.
      const bool is_enough = is_comment || named_columns(names).places[3];
      if (table.has_labels && !table.first.fields[0].empty() && !names[0].empty())
        names[0] = is_enough ? "" : "id";
    }
    header = names;
    line = table.above[i].place.line;
  }
  Columns columns = line == 0 ? unnamed_columns(table, free_text == 2)
                              : file.at_line(line, [&] { return table_header_columns(header); });
  if (lettered_columns(header).axes() != 3) check_mentions(file, table, columns);
  return columns;
}

/// Whether the first row is 0, 1, 2 and so on, with decimals below: pandas names columns so.
bool may_number_columns(const Table& table) {
  const Row& row = table.first;
  const auto names = std::span(row.fields).first(row.width).subspan(row.fields[0].empty() ? 1 : 0);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  const auto has_decimals = [&](const HeadLine& line) {
    return is_row(line.text) &&
           line.text.find_first_of(row.separator == ',' ? "." : ".,") != line.text.npos;
  };
  const auto names_axes = [](const HeadLine& line) { return has_axes(words_of(line.text)); };
  return names.size() >= 3 && std::ranges::any_of(table.rows, has_decimals) &&
         std::ranges::none_of(table.above, names_axes);
}

char find_decimal_mark(const InputFile& file, Lines rows, const Layout& layout) {
  const HeadLine* doubtful = nullptr;
  bool has_whole_numbers = false;
  for (const HeadLine& row : rows) {
    if (!is_row(row.text) && !is_marked_row(row.text, layout)) continue;
    const Fields fields = fields_of(row.text, layout.separator);
    for (const auto& place : layout.columns.places) {
      if (!place || *place >= fields.size() || !is_number(fields[*place])) continue;
      const auto number = fields[*place].substr(fields[*place].starts_with('-') ? 1 : 0);
      const std::size_t comma = number.find(',');
      if (number.find('.') != number.npos) return '.';
      has_whole_numbers = has_whole_numbers || comma == number.npos;
      if (comma == number.npos) continue;
      if (comma > 3 || comma + 4 != number.size() || number.front() == '0') return ',';
      if (doubtful == nullptr) doubtful = &row;
    }
  }
  if (doubtful == nullptr) return '.';
  if (!has_whole_numbers) return ',';
  file.fail_at(doubtful->place.line,
               "a comma here may mark decimals or thousands: write the numbers without commas");
}

std::optional<Index> count_in(std::string_view line) {
  return parse_count(line.substr(0, line.find_last_not_of(",; \t\r") + 1));
}

/// How many lines of an XYZ file are no points. A chemist's has its count and a line of free text,
/// and a scanner's only the count.
std::size_t count_free_lines(Lines head) {
  if (head.size() == 1) return 1;
  const Row second(head[1].text);
  if (second.numbers < 3 || second.numbers != second.width) return 2;
  if (head.size() == 2 || !is_row(head[2].text)) return 1;
  const Row third(head[2].text);
  return third.numbers == second.numbers && third.width == second.width ? 1 : 2;
}

}  // namespace

Layout table_layout(const InputFile& file, Lines head, const std::optional<Columns>& given,
                    DoubtfulRows doubtful_rows) {
  const auto count = head.empty() ? std::nullopt : count_in(head[0].text);
  Layout layout{.count = count,
                .doubtful_rows = count ? DoubtfulRows::keep : doubtful_rows,
                .may_follow = [](std::string_view row) { return count_in(row).has_value(); },
                .has_frames = true};
  const std::size_t free_text = count ? count_free_lines(head) : 0;
  const auto start = first_point(head.subspan(free_text));
  if (start == head.end()) fail_without_rows(file, "rows of x, y and z");
  const Index rows = std::clamp<Index>(count.value_or(head.size()), 1, head.end() - start);
  Table table({head.begin(), start}, {start, rows});
  const Row& row = table.first;
  layout.start = start->place;

  if (layout.doubtful_rows != DoubtfulRows::keep && may_number_columns(table)) {
    if (doubtful_rows == DoubtfulRows::refuse) {
      file.fail_at(start->place.line,
                   fmt::format("this may be a point, or a header that numbers the columns: {}",
                               how_to_settle));
    }
    layout.start = start->next;
    table.has_labels = row.fields[0].empty();
  }
  layout.columns = file.at_line(start->place.line, [&] {
    const auto named = given || free_text != 2 ? given : property_columns(head[1].text);
    return named ? *named : find_columns(file, table, free_text);
  });
  const bool is_aligned =
      layout.columns.width == row.aligned_width && row.aligned_width < row.width;
  layout.separator = is_aligned ? ' ' : row.separator;
  const auto marked = std::ranges::find_if(
      table.above, [&](const HeadLine& line) { return is_marked_row(line.text, layout); });
  if (marked != table.above.end()) layout.start = marked->place;
  layout.decimal_mark = find_decimal_mark(file, table.rows, layout);
  return layout;
}

}  // namespace morton
