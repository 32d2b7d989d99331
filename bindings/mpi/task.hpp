#pragma once

#include "bindings/mpi/frames.hpp"
#include "bindings/mpi/pieces.hpp"

namespace stretto::preload {

/// Gives `take` the task that runs this transfer, before its first step.
template <class Take>
[[gnu::always_inline]] inline void choose_task(Transfer& transfer, Take take) {
  switch (transfer.kind) {
    case STRETTO_BCAST:
    case STRETTO_SCATTER:
    case STRETTO_GATHER:
    case STRETTO_GATHER_V:
    case STRETTO_SCATTER_V:
    case STRETTO_ALL_TO_ALL_V: return take(Framed(transfer));
    default: return take(InPieces(transfer, transfer.source(), transfer.longest));
  }
}

}  // namespace stretto::preload
