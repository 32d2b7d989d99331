// A team on a synthetic host. Its members are threads that take turns in a seeded order, so every
// run makes the same accesses whatever the real machine is doing.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "stretto/transport.h"
#include "tests/traffic/recorder.hpp"

namespace traffic {

/// In the notation of HWLOC_SYNTHETIC. Like two EPYCs of 96 cores, with 4 nodes each.
inline constexpr const char* two_epycs =
    "pack:2 numa:4 l3:3(size=33554432) l2:8(size=1048576) l1:1(size=32768) pu:1";

stretto::detail::Topology synthetic_topology(const std::string& description);

/// How ranks are bound to cores.
enum class Mapping : std::uint8_t {
  by_core,    // an equal run of ranks on each socket
  by_socket,  // round robin
  shuffled,
  unbound,  // shuffled, and the team is not told
};

struct Setting {
  std::string topology = two_epycs;
  int ranks = 192;
  Mapping mapping = Mapping::by_core;
  bool any_order = false;
  std::size_t line_bytes = 64;
  unsigned seed = 0;
};

class Host {
 public:
  explicit Host(const Setting& setting);
  ~Host();

  [[nodiscard]] const Setting& setting() const { return setting_; }
  /// By rank.
  [[nodiscard]] const std::vector<RankPlace>& places() const { return places_; }

  /// Runs `body` for every rank.
  Counts run(const std::function<void(int rank)>& body);
  /// For `body`. Makes a whole call, and revokes the team if that fails.
  stretto_result call(int rank, const stretto_collective& collective, stretto_report& report);

 private:
  struct State;

  Setting setting_;
  std::vector<RankPlace> places_;
  std::unique_ptr<State> state_;
};

}  // namespace traffic
