// The first lines of a text file, from which every rank learns its layout.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "workloads/morton/program/fields.hpp"
#include "workloads/morton/program/input_file.hpp"

namespace morton {

inline constexpr std::size_t head_bytes = 256 << 10;
inline constexpr std::size_t longest_line = 64 << 10;
inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Where a line starts, and what ends the file's lines.
struct Place {
  std::uint64_t offset;
  std::uint64_t line;
  char newline;
};

struct HeadLine {
  std::string text;
  Place place;
  Place next;
};

using Lines = std::span<const HeadLine>;

/// The lines of the first 256 KiB, but none after `last_line`, if one is given.
std::vector<HeadLine> read_head(const InputFile& file, std::string_view last_line = "");

/// Fails because the head has no row of `what`.
[[noreturn]] void fail_without_rows(const InputFile& file, std::string_view what);

/// Refuses a word that is no count.
std::uint64_t required_count(std::string_view word);

}  // namespace morton
