#include <array>
#include <cstdlib>

#include "collectives/setup/modules.hpp"
#include "collectives/setup/process.hpp"
#include "collectives/setup/settings.hpp"
#include "stretto/communicator.hpp"
#include "support/float_mode.hpp"
#include "support/raise.hpp"
#include "support/variables.hpp"
#include "transports/mpi/world.hpp"

namespace stretto {
namespace {

struct Launch {
  const char* variable = nullptr;
  long ranks = 1;
};

/// The one task of an srun, such as an interactive shell. Slurm may have been told to give it no
/// PMI, without which an MPI aborts, and a PMI lasts for one program only.
bool is_lone_slurm_task() {
  // A launcher that is started from that shell sets one of these.
  for (const char* inner : {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "PMI_ID", "PALS_RANKID"}) {
    if (std::getenv(inner) != nullptr) return false;
  }
  return detail::variable("SLURM_STEP_NUM_TASKS") == "1";
}

/// The launcher's variable that shows the most ranks. Some give only this rank's number.
Launch find_launch() {
  Launch launch;
  const auto consider = [&](const char* variable, long ranks_beyond_value) {
    const char* value = std::getenv(variable);
    if (value == nullptr) return;
    const long ranks = std::strtol(value, nullptr, 10) + ranks_beyond_value;
    if (launch.variable == nullptr || ranks > launch.ranks) launch = {variable, ranks};
  };
  for (const char* size : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                           "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"}) {
    consider(size, 0);
  }
  for (const char* rank : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"}) consider(rank, 1);
  return launch.ranks == 1 && is_lone_slurm_task() ? Launch{} : launch;
}

}  // namespace

Communicator Communicator::world(const Options& options) {
  const detail::DefaultFloatMode mode;  // MPI_Init computes with floats too
  const Launch launch = find_launch();
  Bootstrap bootstrap;
  const bool was_running = detail::is_mpi_running();
  // A lone rank has no use for MPI, whose start-up is slow.
  if (launch.variable != nullptr || was_running || detail::Settings(options).transport == "mpi") {
    if (!was_running) detail::has_started_mpi = true;
    reinterpret_cast<decltype(&stretto_mpi_world)>(detail::module_symbol(
        "mpi", "stretto_mpi_world"))(options, detail::is_a_rank_missing, bootstrap);
  }
  if (launch.ranks > 1 && bootstrap.size == 1) {
    detail::raise(ErrorCode::unavailable,
                  "{} shows at least {} ranks, but MPI sees only one: start the program with the "
                  "launcher of the MPI that it uses",
                  launch.variable, launch.ranks);
  }
  return Communicator(bootstrap, options);
}

}  // namespace stretto
