#pragma once

#include "stretto/transport.h"

namespace stretto::detail {

/// Ranks that are threads of one process, and so reach each other's buffers.
const stretto_transport& threads_transport();

}  // namespace stretto::detail
