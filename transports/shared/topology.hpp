// Which of a host's processors share a cache, a NUMA node or a socket.
#pragma once

#include <sched.h>

#include <array>
#include <compare>
#include <cstdint>

#include "support/caches.hpp"

namespace stretto::detail {

/// Where a rank runs. A part is `anywhere` if its binding lets it move between several.
struct RankPlace {
  static constexpr std::int16_t anywhere = -1;

  std::int16_t socket = anywhere;
  std::int16_t node = anywhere;
  std::int16_t cache = anywhere;  // of the last level

  friend auto operator<=>(const RankPlace&, const RankPlace&) = default;
};

/// Plain data, so that one rank can ask hwloc and show the answer to all others on its host.
struct Topology {
  /// From hwloc, which takes milliseconds. If that is missing or fails, every place is anywhere.
  static Topology discover();
  /// The same, once for each process.
  static const Topology& of_this_host();

  /// Of a rank that may run on any of `cpus`.
  [[nodiscard]] RankPlace place_of(const cpu_set_t& cpus) const;
  [[nodiscard]] RankPlace place_of_this_thread() const;

  Caches caches;
  bool has_several_nodes = false;
  std::array<RankPlace, CPU_SETSIZE> places;  // by the kernel's number for a processor
};

}  // namespace stretto::detail
