#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "bench/workload.hpp"
#include "stretto/options.hpp"

namespace bench {

inline std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const auto& [name, op] : ops_by_name()) names.push_back(name);
  return names;
}

inline std::vector<std::string> exact_op_names() {
  return {"exact_sum", "exact_dot", "exact_all_reduce"};
}

/// A network of hosts for --simulate.
struct Model {
  int ranks = 4096;
  int ranks_per_host = 1;
  double latency_us = 2;
  double gigabytes_per_second = 12.5;
  double local_latency_us = 0.3;
  double local_gigabytes_per_second = 8;
  double compute_gigabytes_per_second = 8;
};

struct Config {
  std::string op = "all_reduce";
  std::string dtype = "f32";
  std::size_t smallest = 8;
  std::size_t largest = std::size_t{64} << 20;
  double factor = 2;
  int threads = 0;  // 0: the ranks are mpirun's
  bool in_place = false;
  bool allocate = false;
  std::string memory = "host";
  std::string stream = "idle";
  std::string against;
  int rounds = 9;
  double batch_ms = 5;
  std::string json;
  std::string tune;
  std::string survey;
  double survey_seconds = 180;
  bool runs_every_op = false;  // in tuning or a survey
  stretto::Options options;
  bool simulate = false;
  Model model;

  [[nodiscard]] bool is_exact() const { return op.starts_with("exact_"); }

  /// One for each size, without those that round to the same count.
  [[nodiscard]] std::vector<Case> cases(int ranks, std::size_t element_bytes) const {
    const Op timed = is_exact() ? Op::reduce : ops_by_name().at(op);  // one buffer, read once
    std::vector<Case> all;
    const auto limit = static_cast<double>(largest);
    for (auto bytes = static_cast<double>(smallest); bytes <= limit; bytes *= factor) {
      const Case next =
          Case::of_size(timed, ranks, static_cast<std::size_t>(bytes), element_bytes, in_place);
      if (all.empty() || all.back().count != next.count) all.push_back(next);
    }
    return all;
  }
};

}  // namespace bench
