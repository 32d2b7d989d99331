#include "bindings/mpi/entry.hpp"

#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/any_mpi/libraries.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" [[gnu::visibility("hidden")]] stretto::preload::Entry __start_stretto_entries[];
extern "C" [[gnu::visibility("hidden")]] stretto::preload::Entry __stop_stretto_entries[];
// NOLINTEND(bugprone-reserved-identifier)

namespace stretto::preload {
namespace {

std::atomic<void*> starter = nullptr;

void* next_definition(const char* name) {
  if (void* visible = dlsym(RTLD_NEXT, name)) return visible;
  const auto is_foreign = [](void* found) { return found != nullptr && !is_own_code(found); };
  if (void* library = starter) {
    void* found = dlsym(library, name);
    if (is_foreign(found)) return found;
  }
  return any_mpi::find_in_any_library(name, is_foreign);
}

}  // namespace

void* Entry::find_next() {
  void* function = next_function;
  if (function == nullptr) function = next_definition(name);
  // Open MPI 4 has the persistent collectives as an extension.
  if (const std::string text = name; function == nullptr && text.ends_with("_init")) {
    function = next_definition(("MPIX" + text.substr(text.find('_'))).c_str());
  }
  next_function = function;
  return function;
}

void* Entry::require_next() {
  if (void* function = find_next()) return function;
  std::fprintf(stderr, "stretto: the program calls %s, but has no MPI that defines it\n", name);
  std::_Exit(127);
}

std::span<Entry> entries() { return {__start_stretto_entries, __stop_stretto_entries}; }

void* own_function(const char* name) {
  static void* const self = any_mpi::library_of(&starter);
  return dlsym(self, name);
}

bool is_own_code(const void* address) {
  return any_mpi::file_of(address) == any_mpi::file_of(&starter);
}

void note_starter(const void* address) {
  if (starter == nullptr) starter = any_mpi::library_of(address);
}

}  // namespace stretto::preload
