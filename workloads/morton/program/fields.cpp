#include "workloads/morton/program/fields.hpp"

#include <array>
#include <charconv>
#include <cstdlib>

namespace morton {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end() || error == std::errc::invalid_argument) return {};
  // from_chars does not say whether it was too large or too small.
  return error == std::errc() ? value : std::strtod(std::string(text).c_str(), nullptr);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

bool is_formula_error(std::string_view text) {
  constexpr std::array errors{"#DIV/0!", "#N/A",    "#NAME?",  "#NULL!", "#NUM!",
                              "#REF!",   "#VALUE!", "#ERROR!", "#SPILL!"};
  return std::ranges::any_of(errors, [&](const char* error) { return text.starts_with(error); });
}

bool is_row(std::string_view line) {
  line = trimmed(line);
  const bool is_comment = (line.starts_with('#') && !is_formula_error(line)) ||
                          line.starts_with("//") || line.starts_with('%');
  return !is_comment && line.find_first_not_of(" \t,;|\"\x1a") != std::string_view::npos;
}

void split_fields(std::string_view line, char separator, Fields& fields) {
  const bool by_blanks = separator == ' ';
  fields.clear();
  for (std::size_t at = 0; at <= line.size(); ++at) {
    while (at < line.size() && is_blank(line[at]) && (by_blanks || line[at] != separator)) ++at;
    if (by_blanks && at == line.size()) return;
    if (by_blanks && line[at] == '#' && !fields.empty() && !is_formula_error(line.substr(at)))
      return;
    const std::size_t begin = at;
    const bool has_quotes = at < line.size() && line[at] == '"';
    for (bool is_quoted = false; at < line.size(); ++at) {
      if (has_quotes && line[at] == '"') is_quoted = !is_quoted;
      if (!is_quoted && (by_blanks ? is_blank(line[at]) : line[at] == separator)) break;
    }
    std::string_view field = trimmed(line.substr(begin, at - begin));
    if (has_quotes && field.size() > 1 && field.back() == '"') {
      field = trimmed(field.substr(1, field.size() - 2));
    }
    fields.push_back(field);
  }
}

Fields fields_of(std::string_view line, char separator) {
  Fields fields;
  split_fields(line, separator, fields);
  return fields;
}

std::size_t filled_width(const Fields& fields) {
  std::size_t width = fields.size();
  while (width != 0 && fields[width - 1].empty()) --width;
  return width;
}

std::optional<double> parse_number(std::string_view field, char mark) {
  if (mark == '.') {
    if (const auto value = parse_plain(field)) return value;
  } else if (field.empty() || field.back() == mark || field.find('.') != std::string_view::npos) {
    return {};
  }
  constexpr std::string_view typeset_minus = "\u2212";
  std::string plain;
  if (field.starts_with(typeset_minus)) {
    plain.push_back('-');
    field.remove_prefix(typeset_minus.size());
  } else if (field.starts_with('+') && !field.starts_with("+-")) {
    field.remove_prefix(1);
  }
  plain.append(field);
  std::ranges::replace(plain, mark, '.');
  std::ranges::replace_if(plain, [](char c) { return c == 'D' || c == 'd'; }, 'e');
  return parse_plain(plain);
}

bool is_number(std::string_view field) {
  return parse_number(field, '.') || parse_number(field, ',');
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  text = trimmed(text);
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() ? std::optional(count) : std::nullopt;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 40;
  std::string shown;
  for (const char c : text.substr(0, longest)) {
    shown += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\\x{:02x}", c & 0xff);
  }
  return fmt::format("'{}{}'", shown, text.size() > longest ? "..." : "");
}

}  // namespace morton
