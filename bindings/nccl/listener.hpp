#pragma once

#include "bindings/nccl/invitation.hpp"

namespace stretto::nccl {

/// Starts a thread that admits one communicator's ranks, and passes their start-up's entries
/// round. The invitation's port must be reserved. The thread ends with the start-up, or with its
/// time limit.
void open_listener(const Invitation& invitation);

}  // namespace stretto::nccl
