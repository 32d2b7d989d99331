#pragma once

#include "bindings/mpi/transfer.hpp"

namespace stretto::preload {

/// Runs or starts a collective, and returns its MPI error code. Or else it changes `fate` to say
/// why the caller must pass the call on. `request` is null for a blocking call.
int serve(Name name, const Call& call, MPI_Comm handle, MPI_Request* request, Fate& fate) noexcept;

/// Finishes a blocking call whose frames a shortcut has exchanged. Throws if it fails.
void finish_framed(Kind kind, const Call& call, Channel& channel, const std::byte* frames,
                   std::uint16_t longest_given);

/// Finishes the calls that come before a blocking one on this communicator.
void catch_up(Communicator& comm);

}  // namespace stretto::preload
