#include "bench/survey.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bench/timing.hpp"
#include "bench/topology.hpp"
#include "support/output_file.hpp"

namespace bench {
namespace {

constexpr int survey_version = 1;
// A rank holds two buffers, and MPI a few more. This leaves over half of a host's memory alone.
constexpr std::size_t memory_per_buffer_byte = 16;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Survey {
 public:
  Survey(stretto::Communicator& world, const Measure& measure, std::size_t element_bytes,
         std::size_t memory_per_rank)
      : world_(world),
        measure_(measure),
        element_bytes_(element_bytes),
        longest_count_(memory_per_rank / memory_per_buffer_byte / element_bytes) {}

  /// Rank 0 gets the results. The first size is always timed.
  Json run(const Config& config, double seconds) {
    const Clock::time_point start = Clock::now();
    std::optional<Report> report;
    if (world_.rank() == 0) report.emplace(config, world_.size(), std::string(world_.transport()));
    const std::vector<Case> cases = config.cases(world_.size(), element_bytes_);
    std::string limit;
    for (std::size_t index = 0; limit.empty(); ++index) {
      const Clock::time_point case_start = Clock::now();
      const Row row = measure(config, cases[index]);
      if (report) report->add(row);
      if (index + 1 == cases.size()) break;
      const Case& next = cases[index + 1];
      // At worst, a case takes time in proportion to its length.
      const double growth = static_cast<double>(next.count) / static_cast<double>(row.which.count);
      const double spare = seconds - seconds_since(start) - growth * seconds_since(case_start);
      if (world_.all_reduce(spare, stretto::min) < 0) limit = "time";
      if (next.longer_count() > longest_count_) limit = "memory";
    }
    if (!report) return {};
    report->finish();
    Json results = report->document();
    if (!limit.empty()) {
      results["limited_by"] = limit;
      fmt::print(table_stream(config), "# Longer sizes are left out for lack of {}\n", limit);
    }
    return results;
  }

 private:
  Row measure(const Config& config, const Case& which) try {
    return measure_(which);
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{} of {} bytes: {}", config.op,
                                         which.longer_count() * element_bytes_, error.what()));
  }

  stretto::Communicator& world_;
  const Measure& measure_;
  std::size_t element_bytes_;
  std::size_t longest_count_;
};

std::vector<std::string> surveyed_ops(const Config& config, int ranks) {
  if (!config.runs_every_op) return {config.op};
  std::vector<std::string> ops = op_names();
  if (ranks == 1) std::erase(ops, "ping_pong");
  return ops;
}

}  // namespace

void survey(const Config& config, stretto::Communicator& world, const Measure& measure,
            std::size_t element_bytes) {
  const Clock::time_point start = Clock::now();
  if (world.rank() == 0) stretto::OutputFile::check(config.survey);
  const Topology topology = gather_topology(world);
  Json document{{"format", "stretto-survey"},
                {"version", survey_version},
                {"stretto", STRETTO_VERSION},
                {"mpi", mpi_release()},
                {"hosts", topology.hosts}};

  Survey operations(world, measure, element_bytes, topology.least_memory_per_rank);
  const std::vector<std::string> ops = surveyed_ops(config, world.size());
  for (std::size_t done = 0; done < ops.size(); ++done) {
    Config one = config;
    one.op = ops[done];
    const double share =
        (config.survey_seconds - seconds_since(start)) / static_cast<double>(ops.size() - done);
    document["runs"].push_back(operations.run(one, share));
  }
  if (world.rank() == 0) write_json(document, config.survey);
}

}  // namespace bench
