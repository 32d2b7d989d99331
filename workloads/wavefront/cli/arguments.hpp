#pragma once

#include <filesystem>
#include <string>

#include "workloads/wavefront/loader/launch.hpp"

namespace wavefront {

/// Refuses a file, or a pipe, that holds more than `limit` bytes.
Bytes read_file(const std::filesystem::path& path, u64 limit);

struct ParsedArgument {
  Argument argument;
  /// The file that it was read from, if any.
  std::filesystem::path input = {};
  /// Where a buffer goes after the run, if anywhere.
  std::filesystem::path output = {};
};

/// Parses an --arg, and reads its file, which may have up to `room` bytes.
ParsedArgument parse_argument(const std::string& text, u64 room);

struct ParsedExtent {
  Extent sizes = {1, 1, 1};
  u32 dimensions = 0;
};

/// Parses X[,Y[,Z]].
ParsedExtent parse_extent(const std::string& text);

}  // namespace wavefront
