// Questions about the shared libraries that this process has loaded.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

namespace stretto::any_mpi {

/// The path of the library or program that holds this address. Empty if none does.
inline std::string file_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

/// A handle with which dlsym searches that library and those that it needs. It keeps them loaded.
inline void* library_of(const void* address) {
  void* library = dlopen(file_of(address).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? library : dlopen(nullptr, RTLD_LAZY);
}

/// In the order of loading, without the program itself.
inline std::vector<std::string> loaded_files() {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        if (*library->dlpi_name != '\0') {
          static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        }
        return 0;
      },
      &files);
  return files;
}

/// The first definition that `is_wanted`, or null. Unlike dlsym, it also sees libraries that were
/// loaded for one module's use alone, as Python loads them.
template <class IsWanted>
void* find_in_any_library(const char* symbol, IsWanted is_wanted) {
  for (const std::string& file : loaded_files()) {
    void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* address = dlsym(library, symbol);
    dlclose(library);
    if (address != nullptr && is_wanted(address)) return address;
  }
  return nullptr;
}

}  // namespace stretto::any_mpi
