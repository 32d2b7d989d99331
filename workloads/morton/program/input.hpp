// Reading points and codes. These are collective: each rank reads a share, to the host.
#pragma once

#include <string>

#include "workloads/morton/context.hpp"

namespace morton {

struct PointsRead {
  Array<Point> points;
  /// How a text was understood, so that the user can see a wrong guess.
  std::string layout;
};

/// Text or .npy, by its content. `columns`, unless empty, names the columns as a header would.
PointsRead read_points(Context& context, const std::string& path, const std::string& columns);

/// One hexadecimal code a line.
Array<Code> read_codes(Context& context, const std::string& path, int bits);

}  // namespace morton
