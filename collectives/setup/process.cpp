#include "collectives/setup/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include "support/raise.hpp"

namespace stretto::detail {
namespace {

bool ask_mpi(const char* question) {
  const auto function = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, question));
  int answer = 0;
  return function != nullptr && function(&answer) == 0 && answer != 0;
}

}  // namespace

bool is_mpi_running() { return ask_mpi("MPI_Initialized") && !ask_mpi("MPI_Finalized"); }

Birthplace::Birthplace() : depth_(fork_depth.load()) {
  static const int error = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  if (error != 0) raise(ErrorCode::system, "pthread_atfork failed with error {}", error);
}

}  // namespace stretto::detail
