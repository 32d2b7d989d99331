// Reading points and codes. These are collective: each rank reads a share, to the host.
#pragma once

#include <string>

#include "workloads/morton/context.hpp"
#include "workloads/morton/program/layout.hpp"

namespace morton {

/// What the flags say of a file of points.
struct Reading {
  /// Unless empty, this names the columns in place of a header.
  std::string columns;
  DoubtfulRows doubtful_rows = DoubtfulRows::refuse;
};

struct PointsRead {
  Array<Point> points;
  /// Lines that say how the file was read.
  std::string summary;
};

/// The file's content tells its format.
PointsRead read_points(Context& context, const std::string& path, const Reading& reading);

/// One hexadecimal code a line.
Array<Code> read_codes(Context& context, const std::string& path, int bits);

}  // namespace morton
