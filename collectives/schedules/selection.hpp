#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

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

/// Adds the steps of another collective, with equal blocks, between two regions that lie apart.
void add_collective(Builder& steps, const Shape& shape, Region input, Region output);

}  // namespace stretto::detail
