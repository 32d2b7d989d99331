#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <optional>
#include <string>

#include "bindings/mpi/names.hpp"

namespace stretto::preload {

/// A call that has gone wrong.
struct Failure {
  int error_class;
  std::string message;
};

// Out of line, so that what calls them stays small enough to inline.
[[noreturn, gnu::cold]] void throw_last_error(int status);
[[noreturn, gnu::cold]] void throw_host_error(int code, const char* call);

/// For a Stretto function.
inline void check(int status) {
  if (status != STRETTO_OK) throw_last_error(status);
}

/// For a function of the host MPI.
inline void check(int code, const char* call) {
  if (code != MPI_SUCCESS) throw_host_error(code, call);
}

/// The exception that is being handled.
Failure current_failure();

/// Gives a failure to the communicator's error handler, and returns its code. If it is a
/// collective's, the message says how to leave that one to the host MPI.
int report(MPI_Comm comm, const Failure& failure, std::optional<Name> name = {}) noexcept;

void warn(const std::string& text);

}  // namespace stretto::preload
