#include "bindings/mpi/communicators.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>
#include <numeric>
#include <stretto/mpi.hpp>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "bindings/mpi/datatypes.hpp"
#include "bindings/mpi/errors.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

using detail::check_mpi;

struct Process {
  std::once_flag prepared;
  int rank = 0;
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm self = MPI_COMM_NULL;
  /// Probing it makes MPI progress, as long as nothing is found. MPICH skips that on `self`.
  MPI_Comm silent = MPI_COMM_WORLD;
  bool wants_summary = false;
  std::atomic<bool> has_finished = false;
  std::mutex mutex;
  std::unordered_set<Adopted*> live;
};

/// Never destroyed, since a program may finalize MPI from a static object's destructor.
Process& process() {
  static auto* only = new Process;
  return *only;
}

thread_local MPI_Comm being_freed = MPI_COMM_NULL;

/// With the process's mutex held.
void retire(Adopted& adopted) {
  generation.fetch_add(1);
  count_served(std::exchange(adopted.served, {}));
  stretto_comm_free(std::exchange(adopted.comm, nullptr));
}

int on_free(MPI_Comm /*comm*/, int /*key*/, void* value, void* /*state*/) {
  const std::unique_ptr<Adopted> adopted(static_cast<Adopted*>(value));
  const std::scoped_lock lock(process().mutex);
  process().live.erase(adopted.get());
  retire(*adopted);
  return MPI_SUCCESS;
}

int on_finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  {
    const std::scoped_lock lock(process().mutex);
    process().has_finished = true;
    for (Adopted* adopted : process().live) retire(*adopted);
  }
  if (process().wants_summary) print_summary(process().rank);
  const int result =
      process().silent == MPI_COMM_WORLD ? MPI_SUCCESS : PMPI_Comm_free(&process().silent);
  return result == MPI_SUCCESS ? PMPI_Comm_free(&process().self) : result;
}

/// A late peer may be waiting for a message of this rank's that only MPI's own progress can move.
/// That progress cannot wake a sleeper, so the thread stays awake, as it would inside MPI.
int advance_host_mpi(void* /*context*/) {
  constexpr int rare_tag = 32767;
  int is_found = 0;
  const int result =
      PMPI_Iprobe(MPI_ANY_SOURCE, rare_tag, process().silent, &is_found, MPI_STATUS_IGNORE);
  return result == MPI_SUCCESS ? 1 : -1;
}

stretto_options options() {
  stretto_options result{};
  // What UCX has yet to send would stay unsent while the program waits inside MPI.
  if (detail::variable("STRETTO_TRANSPORT", "auto") == "auto") result.transport = "shm+mpi";
  if (detail::variable("STRETTO_TIMEOUT").empty()) result.timeout = "0";
  result.progress_thread = "0";
  result.while_waiting = advance_host_mpi;
  return result;
}

/// Processes of another job may run without this library.
bool is_within_world(MPI_Comm comm, int size) {
  if (comm == MPI_COMM_WORLD) return true;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  check_mpi(PMPI_Comm_group(comm, &group), "MPI_Comm_group");
  check_mpi(PMPI_Comm_group(MPI_COMM_WORLD, &world), "MPI_Comm_group");
  std::vector<int> ranks(size);
  std::vector<int> world_ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  check_mpi(PMPI_Group_translate_ranks(group, size, ranks.data(), world, world_ranks.data()),
            "MPI_Group_translate_ranks");
  check_mpi(PMPI_Group_free(&group), "MPI_Group_free");
  check_mpi(PMPI_Group_free(&world), "MPI_Group_free");
  return std::count(world_ranks.begin(), world_ranks.end(), MPI_UNDEFINED) == 0;
}

Adopted* adopt(MPI_Comm comm) {
  auto adopted = std::make_unique<Adopted>();
  int joins_two_groups = 0;
  check_mpi(PMPI_Comm_test_inter(comm, &joins_two_groups), "MPI_Comm_test_inter");
  check_mpi(PMPI_Comm_rank(comm, &adopted->rank), "MPI_Comm_rank");
  check_mpi(PMPI_Comm_size(comm, &adopted->size), "MPI_Comm_size");
  if (joins_two_groups == 0 && is_within_world(comm, adopted->size)) {
    const stretto_options chosen = options();
    const int status = stretto_adopt(MPI_Comm_c2f(comm), &chosen, &adopted->comm);
    // Creation fails on all ranks alike. Unless a setting is at fault, the program can go on.
    const bool lacks_resources =
        status == STRETTO_SYSTEM || (status == STRETTO_UNAVAILABLE && chosen.transport != nullptr);
    if (!lacks_resources) check(status);
    static std::atomic_flag has_warned;
    if (lacks_resources && adopted->rank == 0 && !has_warned.test_and_set()) {
      std::fprintf(stderr, "stretto: warning: a communicator is left to the host MPI: %s\n",
                   stretto_last_error());
    }
  }
  check_mpi(PMPI_Comm_set_attr(comm, process().key, adopted.get()), "MPI_Comm_set_attr");
  const std::scoped_lock lock(process().mutex);
  process().live.insert(adopted.get());
  return adopted.release();
}

int make_key(MPI_Comm_delete_attr_function* on_delete) {
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr),
            "MPI_Comm_create_keyval");
  return key;
}

void prepare(bool is_collective) {
  Process& own = process();
  own.wants_summary = is_summary_wanted();
  check_mpi(PMPI_Comm_rank(MPI_COMM_WORLD, &own.rank), "MPI_Comm_rank");
  check_mpi(PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &own.self), "MPI_Comm_split");
  check_mpi(PMPI_Comm_set_errhandler(own.self, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  learn_predefined_types();
  own.key = make_key(on_free);
  if (is_collective) {
    check_mpi(PMPI_Comm_dup(MPI_COMM_WORLD, &own.silent), "MPI_Comm_dup");
    adopt(MPI_COMM_WORLD);  // every later communicator then shares its connections
  }
  // MPI_Finalize first deletes these attributes, the latest first. So ours goes after the
  // program's, whose callbacks may communicate, and before that of the mpi transport.
  check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, make_key(on_finalize), nullptr), "MPI_Comm_set_attr");
}

Adopted* attribute_of(MPI_Comm comm) {
  Adopted* adopted = nullptr;
  int is_set = 0;
  check_mpi(PMPI_Comm_get_attr(comm, process().key, &adopted, &is_set), "MPI_Comm_get_attr");
  return is_set != 0 ? adopted : nullptr;
}

}  // namespace

int start() noexcept {
  try {
    detail::check_mpi_family();
  } catch (const Error& error) {
    // No handle of ours means anything to this MPI, so not even its error handler can be called.
    std::fprintf(stderr, "stretto: %s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  try {
    std::call_once(process().prepared, prepare, true);
    return MPI_SUCCESS;
  } catch (...) {
    return handle_exception(MPI_COMM_WORLD);
  }
}

MPI_Comm private_self() { return process().self; }

Adopted* look_up(MPI_Comm comm, Recent& recent) {
  int has_started = 0;
  check_mpi(PMPI_Initialized(&has_started), "MPI_Initialized");
  if (has_started == 0 || process().has_finished || comm == MPI_COMM_NULL || comm == being_freed) {
    return nullptr;
  }
  std::call_once(process().prepared, prepare, false);  // if MPI was started behind our back
  const std::uint64_t seen = generation.load();
  Adopted* adopted = attribute_of(comm);
  if (adopted == nullptr) adopted = adopt(comm);
  recent = {comm, seen, adopted->comm != nullptr ? adopted : nullptr};
  return recent.adopted;
}

int free_communicator(MPI_Comm* comm) {
  if (comm == nullptr) return PMPI_Comm_free(comm);
  // Otherwise a callback that runs after ours would adopt the dying communicator again.
  const auto outer = std::exchange(being_freed, *comm);
  generation.fetch_add(1);
  const int result = PMPI_Comm_free(comm);
  being_freed = outer;
  return result;
}

}  // namespace stretto::preload
