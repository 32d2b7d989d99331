// What the costs assume of any machine, in seconds and bytes. It was fitted to SimGrid's times.
#pragma once

#include <algorithm>

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

// Within a host.
inline constexpr LinkModel local_link{0.3e-6, 8e9};
/// Within a rank. A message between two is copied twice.
inline constexpr double copied_bytes_per_second = 2 * local_link.bytes_per_second;

/// What each end spends on a message. Wires and switches take about a microsecond, so a link with
/// more latency spends the rest in software, and a rank cannot overlap all of that.
constexpr double overhead_of(const LinkModel& link) {
  return std::max(0.15e-6, (link.latency - 1e-6) / 6);
}

/// How much longer bytes take when they are spread over so many hosts. Beyond those of one switch
/// they cross its uplinks, of which a fat tree often has half as many.
constexpr double thinning_among(double hosts) { return std::max(1.0, 2 - 8 / hosts); }

}  // namespace stretto::detail
