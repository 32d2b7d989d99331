// The files that docs/morton.md describes.
#pragma once

#include <string>

#include "workloads/morton/morton.hpp"

namespace morton {

/// Each is left out if it is empty.
struct Outputs {
  std::string json;
  std::string npy_folder;
  std::string vtk;
};

struct NeighbourCounts {
  double radius;
  /// By position.
  Array<Index> counts;
};

/// Collective: refuses a bad path before the long work.
void check_outputs(Context& context, const Outputs& outputs, const std::string& input);

/// Collective, for a tree on the host. No file is replaced until all have been written, and
/// `input` never is.
void write_outputs(Context& context, const Outputs& outputs, const std::string& input,
                   const Tree& tree, const std::optional<NeighbourCounts>& neighbours);

}  // namespace morton
