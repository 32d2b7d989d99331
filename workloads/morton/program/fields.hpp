// Within one line of text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace morton {

using Fields = std::vector<std::string_view>;

/// Drops blanks on both sides.
std::string_view trimmed(std::string_view text);

/// Whether it starts with what a spreadsheet writes for a failed formula, such as #DIV/0!.
bool is_formula_error(std::string_view text);

/// False for an empty row or a comment.
bool is_row(std::string_view line);

/// Removes blanks and quotes round the fields. A space as `separator` stands for any run of blanks.
void split_fields(std::string_view line, char separator, Fields& fields);

/// The number of fields, without the empty ones at the end.
std::size_t filled_width(const Fields& fields);

/// As C or Fortran prints it, with `mark` for the decimal point. It may be infinite or a NaN.
std::optional<double> parse_number(std::string_view field, char mark);

/// Users' text, short and printable, for a message.
std::string excerpt(std::string_view text);

}  // namespace morton
