#pragma once

#include "collectives/schedules/levels.hpp"

namespace stretto::detail {

/// Those of this rank's host: `count` ranks from position `first` on.
struct Carriers {
  int first;
  int count;
};

/// One rank's stages for a piece of `count` elements of each block. The plan lacks only those.
PieceStages list_stages(const Problem& problem, const LevelPlan& plan, Carriers carriers, int rank,
                        std::size_t count);

}  // namespace stretto::detail
