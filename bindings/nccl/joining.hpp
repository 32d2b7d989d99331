#pragma once

#include <atomic>
#include <memory>

#include "bindings/nccl/invitation.hpp"
#include "stretto/stretto.h"

namespace stretto::nccl {

struct FreeComm {
  void operator()(stretto_comm* comm) const { stretto_comm_free(comm); }
};
using Comm = std::unique_ptr<stretto_comm, FreeComm>;

/// Makes a communicator with the other ranks that call the invitation's listener.
Comm join(const Invitation& invitation, int rank, int size, const std::atomic<bool>& is_aborted);

/// Closes a listener that no rank needs, if it can be reached.
void dismiss(const Invitation& invitation, const std::atomic<bool>& is_aborted);

}  // namespace stretto::nccl
