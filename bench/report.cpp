#include "bench/report.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>

#include "collectives/setup/settings.hpp"
#include "support/output_file.hpp"

namespace bench {
namespace {

constexpr int json_version = 1;

double gigabytes_per_second(const Row& row) {
  return row.median > 0 ? static_cast<double>(row.bytes()) / row.median / 1e9 : 0;
}
std::string microseconds(std::optional<double> seconds) {
  return seconds ? fmt::format("{:.{}f}", *seconds * 1e6, *seconds < 1e-4 ? 3 : 0) : "-";
}

}  // namespace

std::FILE* table_stream(const Config& config) {
  const std::string& path = config.survey.empty() ? config.json : config.survey;
  return stretto::OutputFile::is_standard_output(path) ? stderr : stdout;
}

void write_json(const Json& document, const std::string& path) {
  stretto::OutputFile file(path);
  file.stream() << document.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
  file.commit();
}

Report::Report(const Config& config, int ranks, std::string transport)
    : config_(config),
      ranks_(ranks),
      transport_(std::move(transport)),
      table_(table_stream(config)) {
  if (!config.json.empty()) stretto::OutputFile::check(config.json);
  fmt::print(table_, "# {} of {}, {} rank{} on {}, {}, {} buffers\n", config.op, config.dtype,
             ranks, ranks == 1 ? "" : "s", transport_,
             config.in_place ? "in place" : "out of place",
             config.memory != "host" ? config.memory
             : config.allocate       ? "allocated"
                                     : "ordinary");
  if (!config.simulate) {
    fmt::print(table_, "# {}. Results are checked.\n",
               config.is_exact()         ? "Bytes are those of one rank's terms, or of x"
               : config.memory == "host" ? "Times include rewriting the input"
               : config.stream == "idle" ? "Streams are idle"
               : config.stream == "busy" ? "Times include a short kernel"
                                         : "Times include a short kernel, in a graph");
  }
  fmt::print(table_, "{:>11} {:>11} {:>11} {:>9} {:>9}  {:<18}", "bytes", "median us", "p99 us",
             "alg GB/s", "bus GB/s", "algorithm");
  if (!config.against.empty()) fmt::print(table_, " {:>11} {:>7}", config.against + " us", "ratio");
  fmt::print(table_, "\n");
}

void Report::add(const Row& row) {
  rows_.push_back(row);
  fmt::print(table_, "{:>11} {:>11} {:>11} {:>9.2f} {:>9.2f}  {:<18}", row.bytes(),
             microseconds(row.median), microseconds(row.tail), gigabytes_per_second(row),
             gigabytes_per_second(row) * row.which.bus_factor(), row.algorithm);
  if (row.rival)
    fmt::print(table_, " {:>11} {:>6.2f}x", microseconds(row.rival), *row.rival / row.median);
  fmt::print(table_, "\n");
  if (std::fflush(table_) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the standard output");
  }
}

void Report::finish() const {
  if (!config_.against.empty()) {
    double logs = 0;
    for (const Row& row : rows_) logs += std::log(row.rival.value_or(row.median) / row.median);
    fmt::print(table_, "# Geometric mean: {:.2f} times as fast as {}\n",
               std::exp(logs / static_cast<double>(rows_.size())), config_.against);
  }
  if (!config_.json.empty()) write_json(document(), config_.json);
}

Json Report::document() const {
  Json document{
      {"format", "stretto-bench"}, {"version", json_version},      {"stretto", STRETTO_VERSION},
      {"op", config_.op},          {"dtype", config_.dtype},       {"ranks", ranks_},
      {"transport", transport_},   {"in_place", config_.in_place}, {"allocated", config_.allocate}};
  if (stretto::detail::Settings(config_.options).order == stretto::Order::any)
    document["order"] = "any";
  if (config_.memory != "host") document["memory"] = config_.memory;
  if (config_.stream != "idle") document["stream"] = config_.stream;
  if (!config_.against.empty()) document["against"] = config_.against;
  for (const Row& row : rows_) {
    Json entry{{"bytes", row.bytes()},
               {"count", row.which.count},
               {"algorithm", row.algorithm},
               {"median_us", row.median * 1e6},
               {"algorithm_gb_per_s", gigabytes_per_second(row)},
               {"bus_gb_per_s", gigabytes_per_second(row) * row.which.bus_factor()}};
    if (row.tail) entry["p99_us"] = *row.tail * 1e6;
    if (row.rival) entry["against_us"] = *row.rival * 1e6;
    document["results"].push_back(entry);
  }
  return document;
}

}  // namespace bench
