// STRETTO_LOG=summary: how many calls were served, and how many passed on.
#pragma once

#include <stretto/codes.h>

#include <array>
#include <cstdint>

namespace stretto::preload {

/// Indexed by stretto_kind.
using Tally = std::array<std::uint64_t, STRETTO_REDUCE_SCATTER_V + 1>;

/// Throws for a bad value of the variable.
bool is_summary_wanted();

void count_served(const Tally& calls);
void count_passed_on(stretto_kind kind);
void print_summary(int rank);

}  // namespace stretto::preload
