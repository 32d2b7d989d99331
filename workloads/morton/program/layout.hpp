// Where a file's points are. Each format has a function that finds that out from the file's start.
#pragma once

#include <optional>

#include "workloads/morton/program/columns.hpp"
#include "workloads/morton/program/head.hpp"
#include "workloads/morton/program/records.hpp"

namespace morton {

/// What to do with a row that may be a point, or else a total, a comment or a header.
enum class DoubtfulRows : std::uint8_t { refuse, keep, skip };
inline constexpr const char* how_to_settle = "add --doubtful-rows keep, or --doubtful-rows skip";

/// A simulation's box, of which coordinates may be fractions.
struct Cell {
  std::array<double, 3> origin;
  std::array<std::array<double, 3>, 3> edges;
};

struct Layout {
  std::string_view format = "text";
  Columns columns = {};
  /// The number of points that the file announces, and where.
  std::optional<Index> count = {};
  std::uint64_t count_line = 1;
  /// Of a binary file. All that follows is for a text.
  std::optional<Records> records = {};

  /// Of the first point.
  Place start = {};
  char separator = ' ';
  char decimal_mark = '.';
  DoubtfulRows doubtful_rows = DoubtfulRows::keep;
  /// Whether a row may come after the announced points, and whether it then starts another frame.
  bool (*may_follow)(std::string_view row) = [](std::string_view /*row*/) { return false; };
  bool has_frames = false;
  std::optional<std::uint64_t> timestep = {};
  /// Whether x, y and z that are all NaN mean that there is no point.
  bool has_gaps = false;
  std::optional<Cell> scaled_to = {};
};

// `given` is what --columns says, which holds in place of the file's own names.

bool is_ply(const InputFile& file);
Layout ply_layout(const InputFile& file, const std::optional<Columns>& given);

bool is_pcd(Lines head);
Layout pcd_layout(const InputFile& file, Lines head, const std::optional<Columns>& given);

bool is_lammps_dump(Lines head);
Layout lammps_layout(const InputFile& file, Lines head, const std::optional<Columns>& given);

/// Fails, with the format's name, if the file is in a known one that is not read.
void refuse_other_formats(const InputFile& file);

/// Any other text, XYZ files included.
Layout table_layout(const InputFile& file, Lines head, const std::optional<Columns>& given,
                    DoubtfulRows doubtful_rows);

/// Whether a line starts like a comment, but may be a row with a label such as #ff0000.
bool is_marked_row(std::string_view line, const Layout& layout);

/// Nothing for a row that is to be skipped. `fields` is scratch space.
std::optional<Point> parse_point(std::string_view row, const Layout& layout, Fields& fields);

}  // namespace morton
