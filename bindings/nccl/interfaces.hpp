#pragma once

#include "bindings/nccl/sockets.hpp"

namespace stretto::nccl {

/// The address at which other ranks should reach this host, without a port. NCCL_SOCKET_IFNAME and
/// NCCL_SOCKET_FAMILY narrow the choice.
Address own_address();

}  // namespace stretto::nccl
