// How the library takes turns in MPI. Not part of the API.
#pragma once

#include <functional>
#include <mutex>

#include "stretto/codes.h"
#include "stretto/options.hpp"

namespace stretto::detail {

/// Held round the library's MPI calls, so that MPI_THREAD_SERIALIZED is enough for it.
STRETTO_EXPORT std::mutex& mpi_mutex();

/// Calls `is_done` under that mutex until it is true or the timeout passes, and meanwhile advances
/// this thread's requests, which a peer may need before it can come.
STRETTO_EXPORT void poll_mpi(const Options& options, const std::function<bool()>& is_done);

}  // namespace stretto::detail
