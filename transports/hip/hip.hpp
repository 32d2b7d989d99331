// What the two sources of the module share.
#pragma once

#include "support/fused_call.hpp"
#include "support/hip.hpp"

namespace stretto::detail {

/// In kernels.cpp, the one file that needs the vendor's compiler.
hipError_t launch_fused(hipStream_t stream, const FusedCall& call);

}  // namespace stretto::detail
