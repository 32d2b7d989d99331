#include "bindings/mpi/process.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "bindings/mpi/communicators.hpp"
#include "bindings/mpi/datatypes.hpp"
#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/imports.hpp"
#include "bindings/mpi/inquiries.hpp"
#include "bindings/mpi/requests.hpp"
#include "stretto/error.hpp"
#include "support/any_mpi/libraries.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

bool has_seen_init = false;

/// For a warning that every rank would give, when the MPI cannot be asked for this one's rank.
void warn_once_in_job(const std::string& text) {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    const std::string rank = detail::variable(name);
    if (rank == "0") break;
    if (!rank.empty()) return;
  }
  warn(text);
}

/// The file whose definition of this function comes before ours. Empty if there is none.
std::string file_in_front(const char* name) {
  void* first = dlsym(RTLD_DEFAULT, name);
  Dl_info info{};
  void* symbol = nullptr;
  if (first == nullptr || is_own_code(first) ||
      dladdr1(first, &info, &symbol, RTLD_DL_SYMENT) == 0) {
    return "";
  }
  // An executable that takes a function's address may list it without defining it.
  const bool is_defined = symbol == nullptr || static_cast<Elf64_Sym*>(symbol)->st_shndx != 0;
  return is_defined ? info.dli_fname : "";
}

/// Why some calls would not reach this library, if any would not. Serving the rest is unsafe: the
/// host MPI would be asked to wait for our requests.
std::string find_bypass() {
  // This MPI_Init has come through that one, which therefore calls on to the next definition.
  const std::string forwarder = file_in_front("MPI_Init");
  for (const Entry& entry : entries()) {
    const std::string file = file_in_front(entry.name);
    if (!file.empty() && file != forwarder) return file + " defines " + entry.name + " before it";
  }
  return "";
}

[[gnu::destructor]] void warn_if_never_started() {
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "PMPI_Initialized"));
  int has_started = 0;
  if (has_seen_init || ask == nullptr || ask(&has_started) != 0 || has_started == 0) return;
  std::string cause;
  if (std::ranges::any_of(entries(), [](Entry& entry) { return entry.next_function != nullptr; })) {
    cause = "MPI was not started through MPI_Init";
  }
  for (const char* name : {"mpi_init_", "MPI_Init_thread", "MPI_Init"}) {
    const std::string file = file_in_front(name);
    if (!file.empty()) cause = file + " defines " + name + " before it";
  }
  if (!cause.empty()) warn_once_in_job("libstretto-mpi.so was bypassed: " + cause);
}

int finish(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) try {
  process.is_serving = false;
  finish_requests();
  // A rank that still waits for this one learns from this that it has left.
  finish_communicators();
  finish_inquiries();
  if (wants_summary) print_summary(process.rank);
  const int result = PMPI_Comm_free(&process.inquiries);
  return result == MPI_SUCCESS ? PMPI_Comm_free(&process.self) : result;
} catch (...) {
  return report(MPI_COMM_WORLD, current_failure());
}

/// A call that one rank passed on and another served would wait for ever, so whatever one rank
/// lacks or skips, all do. Returns whether all have MPI_THREAD_MULTIPLE.
bool agree_on_what_is_served() {
  const std::string bypass = find_bypass();
  if (!bypass.empty()) warn_once_in_job("libstretto-mpi.so is bypassed: " + bypass);
  int level = 0;
  check(PMPI_Query_thread(&level), "MPI_Query_thread");
  struct {
    NameSet skipped;
    std::uint32_t lacks_threads;
  } limits{bypass.empty() ? skipped_names() : NameSet::all(), level != MPI_THREAD_MULTIPLE};
  check(PMPI_Allreduce(MPI_IN_PLACE, &limits, sizeof limits, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD),
        "MPI_Allreduce");
  process.skipped = limits.skipped;
  return limits.lacks_threads == 0;
}

/// MPICH does if it was built with its checks, and then it also refuses this call.
bool refuses_short_broadcasts(const std::string& host_name) {
  int word = 0;
  return host_name.starts_with("MPICH") &&
         PMPI_Allreduce(&word, &word, 1, MPI_INT, MPI_SUM, process.self) != MPI_SUCCESS;
}

bool sends_empty_blocks(const std::string& host_name) {
  return host_name.starts_with("Open MPI v") &&
         strverscmp(host_name.c_str(), "Open MPI v4.1.6") < 0;
}

void start_serving(const std::string& host_name) {
  read_summary_setting();
  check(PMPI_Comm_rank(MPI_COMM_WORLD, &process.rank), "MPI_Comm_rank");
  check(PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &process.self), "MPI_Comm_split");
  check(PMPI_Comm_set_errhandler(process.self, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check(PMPI_Comm_dup(MPI_COMM_WORLD, &process.inquiries), "MPI_Comm_dup");
  process.refuses_short_broadcasts = refuses_short_broadcasts(host_name);
  process.sends_empty_blocks = sends_empty_blocks(host_name);
  const bool has_threads = agree_on_what_is_served();
  start_datatypes();
  const std::string transport = start_communicators();
  process.may_use_thread = has_threads || !transport.ends_with("mpi");
  // MPI_Finalize first deletes these attributes, the latest first. So ours goes after the
  // program's, whose callbacks may communicate, and before that of the mpi transport.
  int key = 0;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, &key, nullptr),
        "MPI_Comm_create_keyval");
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
  process.is_serving = true;
}

/// Follows the host's MPI_Init, which has returned `result`.
int start(int result) noexcept {
  // A tool behind this library may turn one way of starting into the other.
  if (std::exchange(has_seen_init, true) || result != MPI_SUCCESS) return result;
  hide_what_the_host_lacks();
  std::string host_name;
  try {
    host_name = bind_mpi(Entry{"PMPI_Init"}.find_next());
  } catch (const Error& error) {
    warn_once_in_job(std::string("nothing is served, since ") + error.what());
    return result;
  }
  redirect_fortran_bindings();
  try {
    start_serving(host_name);
    return MPI_SUCCESS;
  } catch (...) {
    return report(MPI_COMM_WORLD, current_failure());
  }
}

}  // namespace

// Probing makes an MPI progress as long as nothing is found. MPICH skips that on `self`.
void advance_host_mpi() noexcept {
  int is_found = 0;
  // A failure goes to the error handler that the communicator was born with, which ends the job.
  PMPI_Iprobe(MPI_ANY_SOURCE, 0, process.inquiries, &is_found, MPI_STATUS_IGNORE);
  if (is_found != 0) answer_inquiries();
}

ENTRY(MPI_Init, (int* argc, char*** argv)) {
  note_starter(__builtin_return_address(0));
  return start(NEXT(MPI_Init)(argc, argv));
}

ENTRY(MPI_Init_thread, (int* argc, char*** argv, int required, int* provided)) {
  note_starter(__builtin_return_address(0));
  return start(NEXT(MPI_Init_thread)(argc, argv, required, provided));
}

}  // namespace stretto::preload
