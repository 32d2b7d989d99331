#pragma once

#include "stretto/buffer.hpp"               // IWYU pragma: export
#include "stretto/communicator.hpp"         // IWYU pragma: export
#include "stretto/device_communicator.hpp"  // IWYU pragma: export
#include "stretto/error.hpp"                // IWYU pragma: export
#include "stretto/exact.hpp"                // IWYU pragma: export
#include "stretto/operators.hpp"            // IWYU pragma: export
#include "stretto/options.hpp"              // IWYU pragma: export
#include "stretto/request.hpp"              // IWYU pragma: export
#include "stretto/threads.hpp"              // IWYU pragma: export
#include "stretto/types.hpp"                // IWYU pragma: export
