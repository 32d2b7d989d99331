// In a blocking Gatherv, Scatterv or Alltoallv, MPIs exchange something only between ranks that
// have data for each other. So a rank that has none may skip the call, and some programs do. Such a
// rank cannot know whether the others move anything, so here too it must take no part, even if it
// calls.
//
// Of two ranks, both have data or neither has, and their call stays one of Stretto's collectives.
// Among more it is made of messages. Each pair's first is an *opening*: the block if that is short,
// and otherwise its length, after which the block follows in pieces.
#pragma once

#include "bindings/mpi/process.hpp"
#include "bindings/mpi/transfer.hpp"

namespace stretto::preload {

inline bool is_pairwise(Name name) {
  return name.form == blocking &&
         (name.kind == STRETTO_GATHER_V || name.kind == STRETTO_SCATTER_V ||
          (name.kind == STRETTO_ALL_TO_ALL_V && !process.sends_empty_blocks));
}

/// Whether this rank has a block for another, or room for one from another.
bool has_partners(const Transfer& transfer);

/// Runs this rank's part, with messages.
void run_pairwise(Transfer& transfer, Communicator& comm);

/// A *stray* is a block that was sent before the last joint call and never taken. It shows that two
/// ranks disagreed, so this throws.
void look_for_strays(Communicator& comm);

/// Follows a blocking joint call. Strays have come by the end of one that waits for all ranks.
inline void end_joint_call(Communicator& comm, Kind kind) {
  const bool all_wait =
      shapes[kind].who == Shape::all && kind != STRETTO_SCAN && kind != STRETTO_EXCLUSIVE_SCAN;
  if (all_wait && comm.ledger.may_have_strays) look_for_strays(comm);
}

/// For a communicator that has been freed, which counts as its last joint call.
void warn_of_strays(Communicator& comm);

}  // namespace stretto::preload
