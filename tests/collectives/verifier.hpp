#pragma once

#include <functional>
#include <string>
#include <vector>

#include "collectives/schedules/selection.hpp"

namespace test {

/// A call on all ranks. Elements are 2 bytes stored and 4 partial, so a mix-up of the two shows.
struct Scenario {
  stretto_kind kind;
  std::size_t count;  // the _v forms draw their counts from 0 up to it
  int root = 0;
  bool any_order = false;
  bool in_place = false;
  std::size_t segment_bytes = 64;
  std::optional<stretto::detail::Variant> variant = {};
  stretto::detail::LinkModel link = {5e-6, 5e9};
};

struct Verdict {
  std::string fault;                     // empty if the schedules are right
  std::vector<std::size_t> bytes_out{};  // that leave each host
  std::size_t scratch_bytes = 0;         // the most on any rank
};

using Tamper = std::function<void(std::vector<stretto::detail::Schedule>&)>;

stretto::detail::Shape shape_for(const Scenario& scenario, int rank, int size);

/// Runs every rank's schedule on symbols, with sends that wait for their receives. It finds
/// messages that do not match, deadlock, access out of bounds or to memory in flight, a written
/// input, and any output that is not the promised expression, rounded once.
Verdict verify(const stretto::detail::Algorithm& algorithm,
               const stretto::detail::Placement& placement, const Scenario& scenario,
               const Tamper& tamper = {});

}  // namespace test
