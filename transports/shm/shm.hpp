#pragma once

#include "stretto/transport.h"

namespace stretto::detail {

/// Processes on one host, which share one anonymous file.
const stretto_transport& shm_transport();

}  // namespace stretto::detail
