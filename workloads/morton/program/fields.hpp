// Within one line of text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace morton {

using Fields = std::vector<std::string_view>;

/// Whoever catches this knows the file and the line.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Drops blanks on both sides.
std::string_view trimmed(std::string_view text);

/// Whether it starts with what a spreadsheet writes for a failed formula, such as #DIV/0!.
bool is_formula_error(std::string_view text);

/// False for an empty row or a comment.
bool is_row(std::string_view line);

/// Removes blanks and quotes round the fields. A space as `separator` stands for any run of blanks.
void split_fields(std::string_view line, char separator, Fields& fields);
Fields fields_of(std::string_view line, char separator = ' ');

/// The number of fields, without the empty ones at the end.
std::size_t filled_width(const Fields& fields);

/// As C or Fortran prints it, with `mark` for the decimal point. It may be infinite or a NaN.
std::optional<double> parse_number(std::string_view field, char mark);

/// With either decimal mark.
bool is_number(std::string_view field);

/// Digits alone, perhaps between blanks.
std::optional<std::uint64_t> parse_count(std::string_view text);

/// Users' text, short and printable, for a message.
std::string excerpt(std::string_view text);

}  // namespace morton
