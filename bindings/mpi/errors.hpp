#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <string>

namespace stretto::preload {

/// A call that cannot go on. One with no message is misuse, which its class describes.
struct Failure {
  int error_class;
  std::string message = {};
};

// Out of line, so that what calls them stays small enough to inline.
[[noreturn, gnu::cold]] void refuse(int error_class);
[[noreturn, gnu::cold]] void refuse_own_block(std::size_t sent, std::size_t received);
[[noreturn, gnu::cold]] void throw_last_error(int status);

inline void check(int status) {
  if (status != STRETTO_OK) throw_last_error(status);
}

/// Gives the exception being handled to the communicator's error handler, and returns its code.
int handle_exception(MPI_Comm comm) noexcept;

}  // namespace stretto::preload
