// Random points. Each depends on its index and the seed alone, and so not on the ranks.
#pragma once

#include "workloads/morton/context.hpp"

namespace morton {

enum class Distribution {
  /// In the unit cube.
  uniform,
  /// Scale radius 1, without the outer 0.1% of the mass.
  plummer,
};

/// This rank's share of `total` points of total mass 1, on the host.
Array<Point> generate(Context& context, Distribution distribution, Index total, std::uint64_t seed);

}  // namespace morton
