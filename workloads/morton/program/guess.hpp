// What one line of a text shows by itself: its separator, and whether it is data.
#pragma once

#include <algorithm>
#include <array>

#include "workloads/morton/program/fields.hpp"

namespace morton {

inline constexpr std::array separators{';', '\t', ',', '|', ' '};

inline bool is_number(std::string_view field) {
  return parse_number(field, '.') || parse_number(field, ',');
}

/// A line, split in the way that gives the most numbers.
struct Guess {
  explicit Guess(std::string_view text) : line(text) {
    for (const char candidate : separators) {
      Fields trial;
      split_fields(line, candidate, trial);
      trial.resize(filled_width(trial));
      const auto found = static_cast<std::size_t>(std::ranges::count_if(trial, is_number));
      const bool is_unsplit = fields.size() < 2 && trial.size() > 1;
      if (found < numbers || (found == numbers && !is_unsplit && !fields.empty())) continue;
      // Between tabs, a name such as HD 123 is one field.
      const bool has_tabs = separator == '\t' && numbers >= 2;
      if (has_tabs && candidate == ' ' && trial.size() > filled() && found < trial.size()) continue;
      separator = candidate;
      fields = trial;
      numbers = found;
    }
  }

  /// The number of fields that are not empty.
  [[nodiscard]] std::size_t filled() const {
    return fields.size() - std::ranges::count(fields, "");
  }

  /// Generous, so that a damaged first row is an error, and is not skipped as a title.
  [[nodiscard]] bool is_data() const {
    const std::size_t values = numbers + std::ranges::count_if(fields, marks_missing_value);
    return 2 * values > fields.size() || has_figures_alone() ||
           (separator != ' ' && (values >= 3 || is_number(fields[0])));
  }

  std::string_view line;
  char separator = ' ';
  Fields fields;
  std::size_t numbers = 0;

 private:
  static bool marks_missing_value(std::string_view field) {
    constexpr std::array marks{"NA", "N/A", "n/a", "null", "NULL", "None"};
    return std::ranges::find(marks, field) != marks.end() || is_formula_error(field);
  }

  /// Such as 1.5 -- --, or Fortran's 1.5-100.25-200.75, but not a date.
  [[nodiscard]] bool has_figures_alone() const {
    const auto has = [&](const char* any) { return line.find_first_of(any) != line.npos; };
    return line.find_first_not_of("0123456789.,;|+-*?eEdD \t\r") == line.npos &&
           (numbers != 0 || (has("0123456789") && has(".") && has("-")));
  }
};

}  // namespace morton
