#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

/// The slowest link that a collective uses.
struct LinkModel {
  double latency = 0;  // seconds
  double bytes_per_second = 1;
};

/// Everything here is the same on all ranks, so all choose alike.
struct Problem {
  const Placement& placement;
  const Shape& shape;
  LinkModel link;
  std::size_t segment_bytes = default_segment_bytes;
};

struct Algorithm {
  stretto_kind kind;
  const char* name;
  void (*build)(Builder& steps);
  /// Whether it gives the promised result in bounded scratch.
  bool (*applies)(const Problem& problem);
  /// From costs.hpp.
  double (*cost)(const Problem& problem);
};

std::span<const Algorithm> all_algorithms();
/// Without repeats, in the table's order.
std::vector<std::string_view> algorithm_names();

/// The algorithm named `preferred` if it applies, or else the cheapest.
const Algorithm& select_algorithm(const Problem& problem, std::string_view preferred = {});

Schedule build_schedule(const Algorithm& algorithm, const Problem& problem, int rank);

}  // namespace stretto::detail
