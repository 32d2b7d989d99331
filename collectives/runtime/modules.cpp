#include "collectives/runtime/modules.hpp"

#include <dlfcn.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "support/card.hpp"
#include "support/raise.hpp"
#include "transports/shm/shm.hpp"
#include "transports/threads/threads.hpp"

namespace stretto::detail {
namespace {

namespace fs = std::filesystem;

/// Found when the library is loaded, since its path may be relative to where the program started.
const fs::path own_directory = [] {
  Dl_info self{};
  std::error_code ignored;
  return dladdr(reinterpret_cast<void*>(&module_symbol), &self) != 0
             ? fs::canonical(self.dli_fname, ignored).parent_path()
             : fs::path();
}();

/// Beside libstretto, or else wherever the dynamic loader finds it.
std::string file_for(const std::string& module) {
  if (module.find('/') != std::string::npos) return module;
  const std::string name = "libstretto-" + module + ".so";
  return fs::exists(own_directory / name) ? (own_directory / name).string() : name;
}

/// UCX takes over these signals as it is loaded, but they are the program's to handle.
void* load_keeping_signals(const std::string& file) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  constexpr std::array signals{SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
  std::array<struct sigaction, signals.size()> handlers{};
  for (std::size_t i = 0; i < signals.size(); ++i) {
    checked(sigaction(signals[i], nullptr, &handlers[i]), "sigaction");
  }
  // Never closed: MPI and UCX leave threads and exit handlers behind.
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  for (std::size_t i = 0; i < signals.size(); ++i) {
    checked(sigaction(signals[i], &handlers[i], nullptr), "sigaction");
  }
  return handle;
}

}  // namespace

void* library_symbol(const std::string& name, const char* symbol) {
  void* handle = load_keeping_signals(file_for(name));
  void* address = handle != nullptr ? dlsym(handle, symbol) : nullptr;
  if (address == nullptr) throw Error(ErrorCode::unavailable, dlerror());
  return address;
}

void* module_symbol(const std::string& module, const char* symbol) try {
  return library_symbol(module.find('/') != std::string::npos ? module : "transport-" + module,
                        symbol);
} catch (const Error& error) {
  const char* cause = error.what();
  const bool is_ours = module == "ucx" || module == "mpi" || module == "cclo";
  raise(ErrorCode::unavailable, "transport '{}' cannot be loaded: {}{}", module, cause,
        is_ours ? ""
                : ". The choices are auto, threads, shm, ucx, mpi, hip, cclo, or a plugin's name "
                  "or path");
}

const stretto_transport& find_transport(const std::string& name) {
  if (name == "threads") return threads_transport();
  if (name == "shm") return shm_transport();
  const auto get_table = reinterpret_cast<decltype(&stretto_transport_table)>(
      module_symbol(name, "stretto_transport_table"));
  const stretto_transport* table = get_table();
  if (table == nullptr) raise(ErrorCode::unavailable, "transport '{}' gave no table", name);
  if (table->version != STRETTO_TRANSPORT_VERSION) {
    raise(ErrorCode::unavailable,
          "transport '{}' has table version {}, but this library needs version {}", name,
          table->version, STRETTO_TRANSPORT_VERSION);
  }
  const bool has_team = table->team_close != nullptr && table->team_run != nullptr &&
                        table->team_awaits != nullptr && table->team_abort != nullptr;
  if (table->name == nullptr || table->open == nullptr || table->close == nullptr ||
      table->send == nullptr || table->progress == nullptr || table->cancel == nullptr ||
      (table->team_open != nullptr && !has_team) || !(table->bytes_per_second > 0)) {
    raise(ErrorCode::unavailable, "transport '{}' leaves a required entry of its table empty",
          name);
  }
  return *table;
}

CardDriver* card_driver_of(const stretto_transport& table, void* endpoint) {
  // It may have been loaded by its path.
  Dl_info module{};
  if (std::string_view(table.name) != "cclo" || dladdr(&table, &module) == 0) return nullptr;
  return reinterpret_cast<decltype(&stretto_card_driver)>(
      library_symbol(module.dli_fname, "stretto_card_driver"))(endpoint);
}

}  // namespace stretto::detail
