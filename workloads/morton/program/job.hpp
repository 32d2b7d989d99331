#pragma once

#include <optional>
#include <string>

#include "workloads/morton/generate.hpp"
#include "workloads/morton/program/input.hpp"
#include "workloads/morton/program/output.hpp"

namespace morton {

/// What the flags ask for. There is one source: a file of points or codes, or a distribution.
struct Job {
  std::string file;
  bool has_codes = false;
  Reading reading;
  std::optional<Distribution> distribution;
  Index count = 1'000'000;
  std::uint64_t seed = 1;
  Settings settings;
  bool is_on_gpu = false;
  std::optional<double> radius;
  Outputs outputs;
};

/// Collective. Rank 0 prints a summary.
void run(stretto::Communicator& comm, const Job& job);

}  // namespace morton
