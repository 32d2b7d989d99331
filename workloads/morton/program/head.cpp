#include "workloads/morton/program/head.hpp"

namespace morton {

std::vector<HeadLine> read_head(const InputFile& file, std::string_view last_line) {
  const std::string bytes = file.read(0, head_bytes);
  if (bytes.empty()) file.fail("the file is empty");
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    file.fail("the text is UTF-16: save it as UTF-8");
  }
  const char newline = bytes.find('\n') == std::string::npos ? '\r' : '\n';
  const std::size_t first_zero = bytes.find('\0');
  std::vector<HeadLine> lines;
  for (std::size_t at = bytes.starts_with(byte_order_mark) ? 3 : 0; at < bytes.size();) {
    const std::size_t end = std::min(bytes.find(newline, at), bytes.size());
    const Place place{at, lines.size() + 1, newline};
    if (first_zero < end) file.fail_at(place.line, "this is binary data, not text");
    if (end - at > longest_line) file.fail_at(place.line, "the line is longer than 64 KiB");
    if (end == bytes.size() && end < file.size()) break;
    const Place next{std::min(end + 1, bytes.size()), place.line + 1, newline};
    lines.push_back({bytes.substr(at, end - at), place, next});
    if (!last_line.empty() && trimmed(lines.back().text) == last_line) break;
    at = end + 1;
  }
  return lines;
}

void fail_without_rows(const InputFile& file, std::string_view what) {
  file.fail(fmt::format("there are no {}{}", what,
                        file.size() > head_bytes ? " in its first 256 KiB" : ""));
}

std::uint64_t required_count(std::string_view word) {
  if (const auto count = parse_count(word)) return *count;
  refuse("{} is not a count", excerpt(trimmed(word)));
}

}  // namespace morton
