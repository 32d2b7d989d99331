// What the library keeps for the whole process, from MPI_Init to MPI_Finalize.
#pragma once

#include <mpi.h>

#include <atomic>

#include "bindings/mpi/names.hpp"

namespace stretto::preload {

struct Process {
  /// False before MPI_Init, after MPI_Finalize, and with an MPI that is not known. Then every call
  /// is passed on unread.
  std::atomic<bool> is_serving = false;
  int rank = 0;
  /// The same on all ranks, as is the next.
  NameSet skipped = {};
  /// Whether a thread of ours may advance Stretto, without which no request is served.
  bool may_use_thread = false;
  /// Whether the host MPI takes a broadcast that is shorter than its receiver's count for an error.
  bool refuses_short_broadcasts = false;
  /// Whether its Alltoallv has a message for every pair. Then no rank can skip the call, but one
  /// may send nothing to a rank that has room for something.
  bool sends_empty_blocks = false;
  /// A private communicator of this process alone, which returns its errors.
  MPI_Comm self = {};
  /// A copy of the world, for those of inquiries.hpp.
  MPI_Comm inquiries = {};
};

inline constinit Process process;

/// Lets the host MPI move the program's own messages, for which a peer may be waiting, and answers
/// peers' inquiries.
void advance_host_mpi() noexcept;

}  // namespace stretto::preload
