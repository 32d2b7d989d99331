// The layout of a table, by the rules that docs/morton.md states.
#include "workloads/morton/program/layout.hpp"

namespace morton {
namespace {

constexpr std::array separators{';', '\t', ',', '|', ' '};

std::size_t count_numbers(const Fields& fields) { return std::ranges::count_if(fields, is_number); }

/// A line, split by the separator that gives the most numbers.
struct Row {
  explicit Row(std::string_view text) : line(text) {
    for (const char candidate : separators) {
      const Fields trial = fields_of(line, candidate);
      const std::size_t found = count_numbers(trial);
      const bool is_better =
          found == numbers ? width() < 2 && filled_width(trial) > width() : found > numbers;
      // Between tabs, a name such as HD 123 is one field.
      const bool splits_name =
          separator == '\t' && numbers >= 2 && candidate == ' ' && found < trial.size();
      if (!is_better || splits_name) continue;
      separator = candidate;
      fields = trial;
      numbers = found;
    }
    if (separator == '\t') words = fields_of(line);
    if (std::ssize(words) != std::ssize(fields) - std::ranges::count(fields, "")) words.clear();
  }

  [[nodiscard]] std::size_t width() const { return filled_width(fields); }

  [[nodiscard]] bool fits(const Fields& names) const {
    const std::size_t named = filled_width(names);
    return named >= 3 && (named == width() || named == words.size());
  }

  /// Generous, so that a damaged first row is an error, and is not skipped as a title.
  [[nodiscard]] bool is_data() const {
    const std::size_t values =
        numbers + std::ranges::count_if(fields, [](std::string_view field) {
          return is_one_of(field, {"NA", "N/A", "n/a", "null", "NULL", "None"}) ||
                 is_formula_error(field);
        });
    // Such as 1.5 -- --, or Fortran's 1.5-100.25-200.75, but not a date.
    const auto has = [&](const char* any) { return line.find_first_of(any) != line.npos; };
    const bool has_figures_alone =
        line.find_first_not_of("0123456789.,;|+-*?eEdD \t\r") == line.npos &&
        (numbers != 0 || (has("0123456789") && has(".") && has("-")));
    return 2 * values > width() || has_figures_alone ||
           (separator != ' ' && (values >= 3 || is_number(fields[0])));
  }

  std::string_view line;
  char separator = ' ';
  Fields fields;
  std::size_t numbers = 0;
  /// The fields, if tabs only align them.
  Fields words;
};

/// A header may be a comment, start with a label such as "Columns: ", and have units between names.
Fields header_names(std::string_view line, char separator) {
  if (!is_row(line)) line.remove_prefix(std::min(line.find_first_not_of(" #/%"), line.size()));
  if (line.find(": ") < line.find_first_of("\t,;|\"([")) line.remove_prefix(line.find(": ") + 2);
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
bool are_names(const Fields& fields, std::string_view line) {
  if (has_axes(fields)) return std::ranges::none_of(fields, is_small_word);
  return count_numbers(fields) == 0 && std::ranges::none_of(words_of(line), is_small_word);
}

/// The first row of data, or the end. Straight after a header, one number makes a row data.
Lines::iterator first_point(Lines lines) {
  std::optional<Row> above;
  const auto first = std::ranges::find_if(lines, [&](const HeadLine& line) {
    if (!is_row(line.text)) return false;
    const Row row(line.text);
    // Words between blanks may be a title, so they head only a row of as many fields.
    const bool has_header =
        above && has_axes(above->fields) && (above->separator != ' ' || row.fits(above->fields));
    above = row;
    return row.is_data() || (has_header && row.numbers != 0);
  });
  if (first != lines.end()) return first;
  // Every label may start like a comment.
  return std::ranges::find_if(lines, [](const HeadLine& line) {
    return !line.text.starts_with("# ") && Row(line.text).numbers >= 3 &&
           Row(line.text).width() > 3;
  });
}

/// What the first column holds in all rows of the head. One damaged x does not make it labels.
struct FirstColumn {
  FirstColumn(Lines lines, const Row& first) {
    std::size_t rows = 0;
    for (const HeadLine& line : lines) {
      const Fields fields = fields_of(line.text, first.separator);
      if (!is_row(line.text) || filled_width(fields) != first.width()) continue;
      const auto count = parse_count(fields[0]);
      const bool is_quoted_alone = line.text.starts_with('"') && !trimmed(line.text).ends_with('"');
      has_labels = has_labels && (!is_number(fields[0]) || (count && is_quoted_alone));
      has_counts = has_counts && count;
      numbers_rows = count == ++rows && numbers_rows;
    }
    has_labels = has_labels && first.width() > 3;
    numbers_rows = numbers_rows && rows > 1;
  }

  bool has_labels = true;
  bool has_counts = true;
  /// From 1, as R does.
  bool numbers_rows = true;
};

/// The names that a line gives to the row's columns, or none. Its separator may be another.
Fields names_over(const Row& row, const FirstColumn& first, std::string_view line,
                  bool is_comment) {
  Fields own = header_names(line, row.separator);
  const auto is_empty = &std::string_view::empty;
  if (!row.words.empty() && std::ranges::equal(own, row.fields, {}, is_empty, is_empty)) {
    std::erase(own, "");  // the same tabs align both
  }
  const bool has_cells = !is_comment && row.separator != ' ';
  const bool ends_in_empty_cells =
      row.width() < filled_width(own) && filled_width(own) <= row.fields.size();
  if (has_cells && ends_in_empty_cells && row.width() >= 3) return own;
  if (row.fits(own) && (has_cells || are_names(own, line))) return own;
  for (const char separator : separators) {
    Fields names = header_names(line, separator);
    if (row.fits(names) && (is_comment || has_axes(names)) && are_names(names, line)) return names;
    // R leaves out the name of the column of row names.
    names.insert(names.begin(), "");
    const bool is_of_r = has_axes(names) || line.starts_with('"') || line.starts_with("V1");
    if (!is_comment && is_of_r && (first.has_labels || first.numbers_rows) && row.fits(names))
      return names;
  }
  // The rows are then wrong, and not the header.
  return !is_comment && has_axes(own) && (has_cells || own.size() <= 4) ? own : Fields();
}

/// `above` are the lines before the row. The first `free_text` of them may say anything.
std::optional<Columns> find_header(const InputFile& file, Lines above, std::size_t free_text,
                                   const Row& row, const FirstColumn& first) {
  Fields header;
  std::uint64_t line = 0;
  for (std::size_t i = above.size(); i-- > 0 && (line == 0 || !has_axes(header));) {
    const bool is_comment = i < free_text || !is_row(above[i].text);
    Fields names = names_over(row, first, above[i].text, is_comment);
    if (names.empty()) continue;
    if (!has_axes(names)) {
      const bool is_units = std::ranges::count(names, names[1]) > 1;  // as in kg m m m
      if (line != 0 || i < free_text || is_units) continue;
      // Three unknown names after row names pass for axes only in a comment, or before a mass.
      const bool is_enough = is_comment || named_columns(names).places[3];
      if (first.has_labels && !row.fields[0].empty() && !names[0].empty())
        names[0] = is_enough ? "" : "id";
    }
    header = names;
    line = above[i].place.line;
  }
  if (line == 0) return {};
  return file.at_line(line, [&] { return table_header_columns(header); });
}

/// Text such as "# we list id x y z" must agree with the order that a table without a header has.
void check_mentions(const InputFile& file, Lines above, const Columns& columns) {
  Fields words;  // each column may have a line of its own
  for (const HeadLine& line : above) {
    const Fields own = words_of(line.text);
    const bool is_whole = lettered_columns(own).axes() == 3;
    words.insert(words.end(), own.begin(), own.end());
    if (!is_whole && &line != &above.back()) continue;
    const Columns named = lettered_columns(is_whole ? own : words);
    const auto& [x, y, z, mass] = named.places;
    words.clear();
    const bool gives_unit = z == 2 && own.size() > 3 && is_small_word(own[3]);  // x, y, z in km
    if (named.axes() != 3 || (x < y && y < z && (!columns.places[3] || z < mass || gives_unit)))
      continue;
    file.fail_at(line.place.line,
                 "this names x, y and z, but does not fit the rows: name each column, as in "
                 "--columns _,x,y,z");
  }
}

Columns unnamed_columns(const Row& row, const FirstColumn& first, bool is_chemists) {
  if (is_chemists && first.has_counts && row.width() > 3 && row.line.find('.') != row.line.npos) {
    refuse("the first column may be x or an element: name each, as in --columns _,x,y,z");
  }
  // Four numbers with an empty field among them may be five columns.
  const bool is_aligned =
      row.words.size() < row.width() && row.numbers == 3 &&
      (row.words.size() == 3 || (row.words.size() == 4 && !is_number(row.words[0])));
  if (is_aligned) return plain_columns(row.words.size() - 3, row.words.size());
  return plain_columns(first.has_labels ? 1 : 0, row.width());
}

/// Whether the first row is 0, 1, 2 and so on, with decimals below: pandas names columns so.
bool may_number_columns(Lines rows, const Row& first) {
  const auto names =
      std::span(first.fields).first(first.width()).subspan(first.fields[0].empty() ? 1 : 0);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return names.size() >= 3 && std::ranges::any_of(rows, [&](const HeadLine& row) {
           return is_row(row.text) &&
                  row.text.find_first_of(first.separator == ',' ? "." : ".,") != row.text.npos;
         });
}

char find_decimal_mark(const InputFile& file, Lines rows, const Layout& layout) {
  const HeadLine* doubtful = nullptr;
  bool has_whole_numbers = false;
  for (const HeadLine& row : rows) {
    if (!is_row(row.text) && !is_marked_row(row.text, layout)) continue;
    const Fields fields = fields_of(row.text, layout.separator);
    for (const auto& place : layout.columns.places) {
      if (!place || *place >= fields.size() || !is_number(fields[*place])) continue;
      const std::string_view number =
          fields[*place].substr(fields[*place].starts_with('-') ? 1 : 0);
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

/// Reads an XYZ file's count. Returns how many lines are that and free text, which a chemist's
/// file has and a scanner's has not.
std::size_t read_count(Lines head, Layout& layout) {
  if (!head.empty()) layout.count = count_in(head[0].text);
  if (!layout.count) return 0;
  layout.may_follow = [](std::string_view row) { return count_in(row).has_value(); };
  layout.has_frames = true;
  layout.doubtful_rows = DoubtfulRows::keep;
  if (head.size() == 1) return 1;
  const Row second(head[1].text);
  if (second.numbers < 3 || second.numbers != second.width()) return 2;
  if (head.size() == 2 || !is_row(head[2].text)) return 1;
  const Row third(head[2].text);
  return third.numbers == second.numbers && third.width() == second.width() ? 1 : 2;
}

}  // namespace

Layout table_layout(const InputFile& file, Lines head, const std::optional<Columns>& given,
                    DoubtfulRows doubtful_rows) {
  Layout layout{.doubtful_rows = doubtful_rows};
  const std::size_t free_text = read_count(head, layout);
  const auto start = first_point(head.subspan(free_text));
  if (start == head.end()) fail_without_rows(file, "rows of x, y and z");
  const Lines above(head.begin(), start);
  Lines rows(start, head.end());
  if (layout.count) rows = rows.first(std::min<Index>(rows.size(), *layout.count));
  const Row row(start->text);
  FirstColumn first(rows, row);
  layout.start = start->place;
  layout.separator = row.separator;

  const auto mentions_axes = [](const HeadLine& line) { return has_axes(words_of(line.text)); };
  if (layout.doubtful_rows != DoubtfulRows::keep && may_number_columns(rows, row) &&
      std::ranges::none_of(above, mentions_axes)) {
    if (doubtful_rows == DoubtfulRows::refuse) {
      file.fail_at(start->place.line,
                   fmt::format("this may be a point, or a header that numbers the columns: {}",
                               how_to_settle));
    }
    layout.start = start->next;
    first.has_labels = row.fields[0].empty();
  }
  file.at_line(start->place.line, [&] {
    auto named = given || free_text != 2 ? given : property_columns(head[1].text);
    if (!named) named = find_header(file, above, free_text, row, first);
    layout.columns = named ? *named : unnamed_columns(row, first, free_text == 2);
    if (!named) check_mentions(file, above, layout.columns);
  });
  const std::size_t width = layout.columns.width;
  if (width == row.words.size() && width < row.width()) layout.separator = ' ';
  const auto marked = std::ranges::find_if(
      above, [&](const HeadLine& line) { return is_marked_row(line.text, layout); });
  if (marked != above.end()) layout.start = marked->place;
  layout.decimal_mark = find_decimal_mark(file, rows, layout);
  return layout;
}

}  // namespace morton
