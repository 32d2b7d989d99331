// What the sources of the module share.
#pragma once

#include "support/exact_call.hpp"
#include "support/fused_call.hpp"
#include "support/hip.hpp"

namespace stretto::detail {

// In files that need the vendor's compiler.
hipError_t launch_fused(hipStream_t stream, const FusedCall& call);
hipError_t launch_exact(hipStream_t stream, const ExactCall& call);
hipError_t launch_moves(hipStream_t stream, const Moves& moves);
/// Fails if there are none for the current device.
hipError_t find_kernels();

}  // namespace stretto::detail
