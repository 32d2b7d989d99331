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

[[noreturn]] void throw_last_error(int status);

inline void check(int status) {
  if (status != STRETTO_OK) throw_last_error(status);
}

/// Gives the exception being handled to the communicator's error handler, and returns its code.
int handle_exception(MPI_Comm comm) noexcept;

}  // namespace stretto::preload
