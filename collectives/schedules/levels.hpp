// A collective on two levels, as data. Each piece of it goes *up* from a host's ranks to its
// carriers, *across* between the carriers of all hosts, and *down* to the host's ranks again.
//
// A short call has one carrier on each host. A long one has several, each with a share of every
// piece. The carriers of the same share make a *rail*.
#pragma once

#include <optional>

#include "collectives/schedules/selection.hpp"
#include "support/pieces.hpp"

namespace stretto::detail {

struct Stage {
  enum class Does : std::uint8_t {
    steps,
    /// A collective among the host's ranks, or across among a rail's. One that reduces gives
    /// partial results.
    call,
    /// Rounds or divides `count` partial results.
    finish,
  };

  Does does = Does::steps;
  Shape call = {};
  std::size_t count = 0;  // as in stretto_collective
  // Of a call, and empty if this rank has no such buffer.
  std::optional<Region> from = {};
  std::optional<Region> to = {};
  /// A call has none until a team has declined it.
  Schedule steps = {};
};

/// Its regions of the input and output count from the start of the piece.
struct PieceStages {
  std::vector<Stage> up;
  std::vector<Stage> across;
  std::vector<Stage> down;
  std::size_t scratch_bytes = 0;
};

struct LevelPlan {
  const char* algorithm = "";
  Pieces pieces;          // of each block
  std::vector<int> rail;  // by host; empty if this rank carries nothing
  LinkModel rail_link;    // one rail's part of the network
  /// The calls across are for the network's team.
  bool is_offloaded = false;
  PieceStages whole_piece;
  PieceStages last_piece;
};

/// Nothing if a schedule among all the ranks does better; all ranks decide alike. `may_offload`
/// says that the first ranks of the hosts have a team, which may be given this call's operator.
std::optional<LevelPlan> plan_levels(const Problem& problem, bool may_offload, int rank);

}  // namespace stretto::detail
