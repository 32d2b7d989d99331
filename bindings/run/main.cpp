// stretto-run: starts a program with Stretto's drop-in libraries in front of its own.
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "support/variables.hpp"

namespace {

namespace fs = std::filesystem;

constexpr const char* usage = R"(usage: stretto-run [OPTIONS] PROGRAM [ARGUMENTS]

Runs PROGRAM with Stretto serving its MPI collectives. It goes after the launcher:

  mpirun -n 4 stretto-run ./app

With any of --nccl, --rccl and --gloo it replaces those instead, and leaves MPI alone.
These may go before torchrun:

  stretto-run --nccl torchrun train.py

      --nccl     preload Stretto's libnccl.so.2
      --rccl     preload Stretto's librccl.so.1
      --gloo     make PyTorch's "gloo" backend mean Stretto; needs the Python package
  -h, --help     print this text
      --version  print Stretto's version
)";

// The statuses that env(1) and the shells use.
constexpr int own_failure = 125;
constexpr int cannot_run = 126;
constexpr int not_found = 127;

/// Where a library lies below the folder of libstretto.
struct Library {
  fs::path installed;
  fs::path built = installed;
};

/// A library with another's name has a folder of its own.
Library namesake(const char* name) {
  return {fs::path("stretto") / name, fs::path("bindings/nccl") / name};
}

/// From beside this program in a build tree or a wheel, and otherwise from where installing put it.
/// The path is relative, so that an installation may be moved.
fs::path find_library(const Library& library) {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = here / fs::path(STRETTO_LIBDIR).lexically_relative(STRETTO_BINDIR);
  for (const fs::path& path :
       {here / library.built, here / library.installed, installed / library.installed}) {
    if (fs::exists(path)) return fs::canonical(path.parent_path()) / path.filename();
  }
  throw std::runtime_error(library.installed.string() + " is neither in " + here.string() +
                           " nor in " + installed.lexically_normal().string());
}

void set(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) {
    throw std::system_error(errno, std::generic_category(), "setenv");
  }
}

/// Puts `entry` at the front of a variable that is a list with colons.
void prepend(const char* name, const std::string& entry) {
  const std::string rest = stretto::detail::variable(name);
  set(name, rest.empty() ? entry : entry + ":" + rest);
}

void preload(const fs::path& library) {
  if (library.string().find(':') != std::string::npos) {
    throw std::runtime_error("the loader cannot take a path with a colon: " + library.string());
  }
  // LD_PRELOAD is split at spaces too, but LD_LIBRARY_PATH is not.
  const bool has_space = library.string().find(' ') != std::string::npos;
  if (has_space) prepend("LD_LIBRARY_PATH", library.parent_path());
  prepend("LD_PRELOAD", has_space ? library.filename() : library);
}

}  // namespace

int main(int argc, char** argv) try {
  bool replaces_gloo = false;
  std::vector<Library> libraries;
  constexpr std::array<option, 6> options{{{"gloo", no_argument, nullptr, 'g'},
                                           {"nccl", no_argument, nullptr, 'n'},
                                           {"rccl", no_argument, nullptr, 'r'},
                                           {"help", no_argument, nullptr, 'h'},
                                           {"version", no_argument, nullptr, 'V'},
                                           {}}};
  for (int chosen = 0; (chosen = getopt_long(argc, argv, "+h", options.data(), nullptr)) != -1;) {
    switch (chosen) {
      case 'g': replaces_gloo = true; break;
      case 'n': libraries.push_back(namesake("libnccl.so.2")); break;
      case 'r': libraries.push_back(namesake("librccl.so.1")); break;
      case 'h': std::fputs(usage, stdout); return 0;
      case 'V': std::puts("stretto-run " STRETTO_VERSION); return 0;
      default: std::fputs(usage, stderr); return own_failure;
    }
  }
  if (optind == argc) {
    std::fputs(usage, stderr);
    return own_failure;
  }
  if (replaces_gloo) set("STRETTO_GLOO", "1");
  if (!replaces_gloo && libraries.empty()) libraries.push_back({"libstretto-mpi.so"});
  for (const Library& library : libraries) preload(find_library(library));
  // A program built with AddressSanitizer would refuse to start behind any preloaded library.
  if (!libraries.empty()) prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  execvp(argv[optind], argv + optind);
  const int cause = errno;
  std::fprintf(stderr, "stretto-run: cannot run %s: %s\n", argv[optind],
               std::generic_category().message(cause).c_str());
  return cause == ENOENT ? not_found : cannot_run;
} catch (const std::exception& error) {
  std::fprintf(stderr, "stretto-run: %s\n", error.what());
  return own_failure;
}
