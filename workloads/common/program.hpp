#pragma once

#include <CLI/CLI.hpp>
#include <exception>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>

#include "stretto/stretto.hpp"
#include "support/flags.hpp"

namespace workloads {

/// A workload's main: parses the flags, then runs `rank` under mpirun or on `--threads` threads.
inline int run_program(CLI::App& app, int argc, char** argv,
                       const std::function<void(stretto::Communicator&)>& rank) try {
  int threads = 0;
  app.set_version_flag("--version", STRETTO_VERSION);
  app.add_option("--threads", threads, "Run this many threads as the ranks, without MPI")
      ->check(CLI::Range(1, 4096));
  stretto::ignore_leading_zeros(app);
  CLI11_PARSE(app, argc, argv);
  if (threads != 0) {
    if (stretto::Communicator::world({.transport = "auto", .trace = ""}).size() > 1)
      throw std::invalid_argument("--threads makes the ranks, so it is not for use under mpirun");
    stretto::run_threads(threads, rank);
  } else {
    auto world = stretto::Communicator::world();
    rank(world);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << app.get_name() + ": " + error.what() + "\n";
  return 1;
}

}  // namespace workloads
