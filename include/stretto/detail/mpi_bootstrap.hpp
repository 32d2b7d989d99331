// Starts a communicator over MPI. Inline, so that it is compiled with the program's own MPI.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "stretto/communicator.hpp"
#include "stretto/detail/mpi_calls.hpp"
#include "stretto/error.hpp"

namespace stretto::detail {

inline void check_mpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (PMPI_Error_string(code, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw Error(ErrorCode::system, std::string(call) + " failed: " +
                                     std::string(text.data(), static_cast<std::size_t>(length)));
}

// PMPI_ names, so that a profiling layer never sees, or serves, the library's own calls.
inline void check_mpi_is_running() {
  int started = 0;
  int finished = 0;
  check_mpi(PMPI_Initialized(&started), "MPI_Initialized");
  check_mpi(PMPI_Finalized(&finished), "MPI_Finalized");
  if (started == 0 || finished != 0) {
    throw Error(ErrorCode::invalid_argument,
                finished != 0 ? "MPI has been finalized" : "MPI_Init has not been called");
  }
}

inline void mpi_all_gather(MPI_Comm comm, std::span<const std::byte> mine, std::span<std::byte> all,
                           const Options& options) {
  // A collective cannot be cancelled, so after a timeout its memory is left to MPI.
  auto* memory = new std::vector<std::byte>(mine.begin(), mine.end());
  memory->resize(mine.size() + all.size());
  std::byte* gathered = memory->data() + mine.size();
  const int bytes = static_cast<int>(mine.size());
  MPI_Request request = MPI_REQUEST_NULL;
  poll_mpi(options, [&] {
    if (request == MPI_REQUEST_NULL) {
      check_mpi(PMPI_Iallgather(memory->data(), bytes, MPI_BYTE, gathered, bytes, MPI_BYTE, comm,
                                &request),
                "MPI_Iallgather");
    }
    int has_ended = 0;
    check_mpi(PMPI_Test(&request, &has_ended, MPI_STATUS_IGNORE), "MPI_Test");
    return has_ended != 0;
  });
  std::copy_n(gathered, all.size(), all.begin());
  delete memory;
}

inline Bootstrap mpi_bootstrap(MPI_Comm comm, const Options& options) {
  check_mpi_is_running();
  int joins_two_groups = 0;
  if (comm != MPI_COMM_NULL) {
    check_mpi(PMPI_Comm_test_inter(comm, &joins_two_groups), "MPI_Comm_test_inter");
  }
  if (comm == MPI_COMM_NULL || joins_two_groups != 0) {
    throw Error(ErrorCode::invalid_argument, "adopt: comm is not an intracommunicator");
  }
  Bootstrap bootstrap;
  check_mpi(PMPI_Comm_rank(comm, &bootstrap.rank), "MPI_Comm_rank");
  check_mpi(PMPI_Comm_size(comm, &bootstrap.size), "MPI_Comm_size");
  bootstrap.all_gather = [comm, options](auto mine, auto all) {
    mpi_all_gather(comm, mine, all, options);
  };
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION >= 1
  bootstrap.mpi_communicator = MPI_Comm_toint(comm);
#else
  bootstrap.mpi_communicator = static_cast<int>(MPI_Comm_c2f(comm));
#endif
  return bootstrap;
}

}  // namespace stretto::detail
