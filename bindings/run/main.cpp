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

#include "support/variables.hpp"

namespace {

namespace fs = std::filesystem;

constexpr const char* usage = R"(usage: stretto-run [OPTIONS] PROGRAM [ARGUMENTS]

Runs PROGRAM with Stretto serving its MPI collectives. It goes after the launcher:

  mpirun -n 4 stretto-run ./app

With --gloo it leaves MPI alone, and PyTorch's "gloo" backend means Stretto instead.
That needs the Python package, and goes before torchrun:

  stretto-run --gloo torchrun train.py

      --gloo     set STRETTO_GLOO=1, and preload nothing
  -h, --help     print this text
      --version  print Stretto's version
)";

// The statuses that env(1) and the shells use.
constexpr int own_failure = 125;
constexpr int cannot_run = 126;
constexpr int not_found = 127;

/// Beside this program in a build tree or a wheel, and otherwise where installing put it. The path
/// is relative, so that an installation may be moved.
fs::path find_library(const std::string& name) {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = here / fs::path(STRETTO_LIBDIR).lexically_relative(STRETTO_BINDIR);
  for (const fs::path& folder : {here, installed}) {
    if (fs::exists(folder / name)) return fs::canonical(folder) / name;
  }
  throw std::runtime_error(name + " is neither in " + here.string() + " nor in " +
                           installed.lexically_normal().string());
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
  constexpr std::array<option, 4> options{{{"gloo", no_argument, nullptr, 'g'},
                                           {"help", no_argument, nullptr, 'h'},
                                           {"version", no_argument, nullptr, 'V'},
                                           {}}};
  for (int chosen = 0; (chosen = getopt_long(argc, argv, "+h", options.data(), nullptr)) != -1;) {
    switch (chosen) {
      case 'g': replaces_gloo = true; break;
      case 'h': std::fputs(usage, stdout); return 0;
      case 'V': std::puts("stretto-run " STRETTO_VERSION); return 0;
      default: std::fputs(usage, stderr); return own_failure;
    }
  }
  if (optind == argc) {
    std::fputs(usage, stderr);
    return own_failure;
  }
  if (replaces_gloo) {
    set("STRETTO_GLOO", "1");
  } else {
    preload(find_library("libstretto-mpi.so"));
    // A program built with AddressSanitizer would refuse to start behind any preloaded library.
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  }
  execvp(argv[optind], argv + optind);
  const int cause = errno;
  std::fprintf(stderr, "stretto-run: cannot run %s: %s\n", argv[optind],
               std::generic_category().message(cause).c_str());
  return cause == ENOENT ? not_found : cannot_run;
} catch (const std::exception& error) {
  std::fprintf(stderr, "stretto-run: %s\n", error.what());
  return own_failure;
}
