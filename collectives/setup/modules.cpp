#include "collectives/setup/modules.hpp"

#include <dlfcn.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "support/float_mode.hpp"
#include "support/raise.hpp"
#include "transports/catalog.hpp"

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

/// A network library may take over these signals as it is loaded, but they are the program's to
/// handle.
void* load_keeping_signals(const std::string& file) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  constexpr std::array signals{SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
  std::array<struct sigaction, signals.size()> handlers{};
  for (std::size_t i = 0; i < signals.size(); ++i) {
    checked(sigaction(signals[i], nullptr, &handlers[i]), "sigaction");
  }
  const DefaultFloatMode mode;  // for its constructors
  // Never closed: such libraries leave threads and exit handlers behind.
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  for (std::size_t i = 0; i < signals.size(); ++i) {
    checked(sigaction(signals[i], &handlers[i], nullptr), "sigaction");
  }
  return handle;
}

/// The table in today's layout, with nulls for what it lacks.
stretto_transport widen_table(const stretto_transport& given) {
  constexpr std::size_t first_version_bytes = offsetof(stretto_transport, size);
  // A source of version 1 that is compiled again has today's version, and no size.
  const bool is_first_version = given.version == 1 || given.size <= first_version_bytes;
  stretto_transport table{};
  std::memcpy(&table, &given,
              is_first_version ? first_version_bytes : std::min(given.size, sizeof table));
  if (is_first_version) table.island = nullptr;  // which that version ignored in a plugin
  return table;
}

void check_entries(const stretto_transport& table, const std::string& name) {
  const bool has_team = table.team_close != nullptr && table.team_run != nullptr &&
                        table.team_awaits != nullptr && table.team_abort != nullptr;
  if (table.name == nullptr || table.open == nullptr || table.close == nullptr ||
      table.send == nullptr || table.progress == nullptr || table.cancel == nullptr ||
      (table.team_open != nullptr && !has_team) || !(table.bytes_per_second > 0)) {
    raise(ErrorCode::unavailable, "transport '{}' leaves a required entry of its table empty",
          name);
  }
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
  raise(ErrorCode::unavailable, "transport '{}' cannot be loaded: {}{}", module, error.what(),
        advice_for_missing(module));
}

const stretto_transport& find_transport(const std::string& name) {
  if (const stretto_transport* built_in = built_in_transport(name)) return *built_in;
  const auto get_table = reinterpret_cast<decltype(&stretto_transport_table)>(
      module_symbol(name, "stretto_transport_table"));
  const stretto_transport* given = get_table();
  if (given == nullptr) raise(ErrorCode::unavailable, "transport '{}' gave no table", name);
  if (given->version < 1 || given->version > STRETTO_TRANSPORT_VERSION) {
    raise(ErrorCode::unavailable,
          "transport '{}' has table version {}, but this library needs version 1 to {}", name,
          given->version, STRETTO_TRANSPORT_VERSION);
  }
  const stretto_transport table = widen_table(*given);
  check_entries(table, name);
  static std::mutex mutex;
  static auto& widened = *new std::map<const stretto_transport*, stretto_transport>;
  const std::scoped_lock lock(mutex);
  return widened.try_emplace(given, table).first->second;
}

std::vector<std::string_view> team_algorithms(const std::string& transport_setting) {
  std::vector<std::string_view> names;
  const auto add = [&](const stretto_transport& table) {
    for (const char* const* name = table.algorithms; name != nullptr && *name != nullptr; ++name)
      names.emplace_back(*name);
  };
  add(lone_transport());
  for (const std::string& module : modules_named_in(transport_setting)) {
    try {
      add(find_transport(module));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): opening it will say why
    }
  }
  return names;
}

}  // namespace stretto::detail
