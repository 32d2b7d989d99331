#include "transports/mpi/host.hpp"

#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "support/any_mpi/libraries.hpp"
#include "support/raise.hpp"
#include "support/variables.hpp"

namespace stretto::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* landmark = "PMPI_Init";

bool is_running(void* function) {
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(library_of(function), "PMPI_Initialized"));
  int answer = 0;
  return ask != nullptr && ask(&answer) == MPI_SUCCESS && answer != 0;
}

void* find_loaded_mpi() {
  if (void* running = find_in_any_library(landmark, is_running)) return running;
  if (void* visible = dlsym(RTLD_DEFAULT, landmark)) return visible;
  return find_in_any_library(landmark, [](void*) { return true; });
}

/// Empty if it cannot be read.
fs::path program_of(pid_t process) {
  std::error_code ignored;
  return fs::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
}

/// 0 if it cannot be read.
pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

struct Installation {
  bool is_open_mpi;
  fs::path prefix;
};

/// That of the nearest launcher among this process's ancestors. Failing one, the program's own
/// prefix, since an environment such as conda's keeps its MPI there.
Installation find_installation() {
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    const fs::path program = program_of(process);
    const std::string name = program.filename();
    const bool is_open_mpi = name.starts_with("orte") || name.starts_with("prte");
    if (is_open_mpi || name.find("hydra") != std::string::npos) {
      return {is_open_mpi, program.parent_path().parent_path()};
    }
  }
  return {STRETTO_PREFERS_OPEN_MPI || !variable("OMPI_COMM_WORLD_SIZE").empty(),
          program_of(getpid()).parent_path().parent_path()};
}

/// The likeliest first.
std::vector<fs::path> candidate_files() {
  const auto [is_open_mpi, prefix] = find_installation();
  std::vector<fs::path> folders{prefix / "lib", prefix / "lib64", prefix / "lib/release"};
  std::istringstream search_path(variable("LD_LIBRARY_PATH"));
  for (std::string folder; std::getline(search_path, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  folders.emplace_back(STRETTO_PREFERRED_MPI_FOLDER);
  folders.emplace_back();  // wherever the loader looks

  const std::vector<const char*> open_mpi{"libmpi.so.40"};
  const std::vector<const char*> mpich{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"};
  const std::vector<const char*> standard{"libmpi_abi.so.1"};
  std::vector<fs::path> files;
  for (const auto& names :
       {is_open_mpi ? open_mpi : mpich, standard, is_open_mpi ? mpich : open_mpi}) {
    for (const fs::path& folder : folders) {
      for (const char* name : names) files.push_back(folder / name);
    }
  }
  return files;
}

/// An MPI may bring UCX, which takes over these signals as it is loaded. They are the program's.
class KeptSignals {
 public:
  KeptSignals() {
    for (const int number : {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV}) {
      checked(sigaction(number, nullptr, &actions_[number]), "sigaction");
    }
  }
  KeptSignals(const KeptSignals&) = delete;
  KeptSignals& operator=(const KeptSignals&) = delete;
  ~KeptSignals() {
    for (const auto& [number, action] : actions_) sigaction(number, &action, nullptr);
  }

 private:
  std::map<int, struct sigaction> actions_;
};

void* load_mpi() {
  const KeptSignals signals;
  std::string damage;
  for (const fs::path& file : candidate_files()) {
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library != nullptr) return dlsym(library, landmark);
    std::error_code ignored;
    if (fs::exists(file, ignored)) damage += fmt::format("; {}", dlerror());
  }
  raise(ErrorCode::unavailable,
        "no MPI library can be loaded: put the folder of libmpi.so.40 or libmpi.so.12 in "
        "LD_LIBRARY_PATH{}",
        damage);
}

void use_mpi(bool may_load) {
  static std::mutex mutex;
  static bool is_bound = false;
  const std::scoped_lock lock(mutex);
  if (is_bound) return;
  void* function = find_loaded_mpi();
  if (function == nullptr && may_load) function = load_mpi();
  if (function == nullptr) reject("MPI_Init has not been called");
  bind_mpi(function);
  is_bound = true;
}

}  // namespace

void use_loaded_mpi() { use_mpi(false); }

void use_or_load_mpi() { use_mpi(true); }

}  // namespace stretto::detail
