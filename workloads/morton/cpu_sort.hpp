#pragma once

#include "workloads/morton/engine.hpp"

namespace morton::cpu {

/// As in Engine. `group` returns where each bucket starts, and then the size.
std::vector<std::size_t> group(const SortInput& in, const SortOutput& out);
void sort(const SortInput& in, const SortOutput& out, const std::vector<std::size_t>& runs);

}  // namespace morton::cpu
