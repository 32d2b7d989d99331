#include "bindings/mpi/summary.hpp"

#include <atomic>
#include <cstdio>
#include <string>

#include "bindings/mpi/errors.hpp"
#include "support/variables.hpp"

namespace stretto::preload {
namespace {

constexpr std::array<const char*, Tally().size()> names{
    "Barrier",   "Bcast",      "Scatter",   "Gather",
    "Allgather", "Alltoall",   "Reduce",    "Reduce_scatter_block",
    "Allreduce", "Scan",       "Exscan",    "Scatterv",
    "Gatherv",   "Allgatherv", "Alltoallv", "Reduce_scatter"};

using SharedTally = std::array<std::atomic<std::uint64_t>, names.size()>;
SharedTally served;
SharedTally passed_on;

std::string describe(const SharedTally& tally) {
  std::uint64_t total = 0;
  std::string parts;
  for (std::size_t kind = 0; kind < names.size(); ++kind) {
    const std::uint64_t calls = tally[kind];
    if (calls == 0) continue;
    parts.append(total == 0 ? " (" : ", ").append(names[kind]).append(" ");
    parts.append(std::to_string(calls));
    total += calls;
  }
  return std::to_string(total) + (total == 1 ? " call" : " calls") + parts +
         (total == 0 ? "" : ")");
}

}  // namespace

bool is_summary_wanted() {
  const std::string value = detail::variable("STRETTO_LOG", "off");
  if (value != "off" && value != "summary") {
    throw Failure{MPI_ERR_ARG, "STRETTO_LOG: '" + value + "' is not one of off, summary"};
  }
  return value == "summary";
}

void count_served(const Tally& calls) {
  for (std::size_t kind = 0; kind < calls.size(); ++kind) served[kind] += calls[kind];
}

void count_passed_on(stretto_kind kind) { passed_on[kind].fetch_add(1, std::memory_order_relaxed); }

void print_summary(int rank) {
  const std::string line = "stretto: rank " + std::to_string(rank) + " served " + describe(served) +
                           " and passed on " + describe(passed_on) + "\n";
  std::fputs(line.c_str(), stderr);
}

}  // namespace stretto::preload
