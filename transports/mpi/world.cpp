#include "transports/mpi/world.hpp"

#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "stretto/detail/mpi_bootstrap.hpp"
#include "support/float_mode.hpp"
#include "support/raise.hpp"
#include "transports/mpi/host.hpp"

namespace stretto::detail {
namespace {

pid_t starter = 0;
const std::atomic<bool>* would_wait_for_ever = nullptr;

// MPI_Finalize waits for all ranks. After a failure it is skipped, so that mpirun ends the job.
void finalize(int status, void* /*argument*/) {
  const DefaultFloatMode mode;
  int finished = 0;
  if (status != 0 || *would_wait_for_ever || getpid() != starter) return;
  if (PMPI_Finalized(&finished) != MPI_SUCCESS) return;
  if (finished == 0 && PMPI_Finalize() != MPI_SUCCESS) std::fputs("MPI_Finalize failed\n", stderr);
}

void start_mpi(const std::atomic<bool>& is_a_rank_missing) {
  const DefaultFloatMode mode;  // MPI may divide by zero as it starts
  const std::scoped_lock lock(mpi_mutex());
  use_or_load_mpi();
  int started = 0;
  check_mpi(PMPI_Initialized(&started), "MPI_Initialized");
  if (started != 0) return;
  int provided = 0;
  check_mpi(PMPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided),
            "MPI_Init_thread");
  starter = getpid();
  would_wait_for_ever = &is_a_rank_missing;
  if (on_exit(finalize, nullptr) != 0) raise(ErrorCode::system, "on_exit failed");
}

}  // namespace
}  // namespace stretto::detail

void stretto_mpi_world(const stretto::Options& options, const std::atomic<bool>& is_a_rank_missing,
                       stretto::Bootstrap& bootstrap) {
  stretto::detail::start_mpi(is_a_rank_missing);
  bootstrap = stretto::detail::mpi_bootstrap(MPI_COMM_WORLD, options);
}

void stretto_mpi_adopt(int handle, const stretto::Options& options, stretto::Bootstrap& bootstrap) {
  stretto::detail::use_loaded_mpi();
  stretto::detail::check_mpi_is_running();
  bootstrap = stretto::detail::mpi_bootstrap(MPI_Comm_f2c(handle), options);
}
