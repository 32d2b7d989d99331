// `rails` and the doubling scan each run in several ways. These find the cheapest.
#pragma once

#include "collectives/schedules/builder.hpp"

namespace stretto::detail {

struct CostedVariant {
  Variant variant;
  double seconds;
};

/// Of the doubling scan for a scan, and otherwise of `rails`.
CostedVariant cheapest_variant(const Problem& problem);

/// The problem's own, if it has one, or else the cheapest for blocks of `count` elements.
Variant choose_variant(const Builder& steps, std::size_t count);

}  // namespace stretto::detail
