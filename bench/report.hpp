#pragma once

#include <cstdio>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "bench/config.hpp"

namespace bench {

struct Row {
  Case which;
  std::size_t element_bytes = 0;
  std::string algorithm;
  double median = 0;  // seconds
  std::optional<double> tail = {};
  std::optional<double> rival = {};

  [[nodiscard]] std::size_t bytes() const { return which.longer_count() * element_bytes; }
};

/// Times a case and checks its results. All ranks call it.
using Measure = std::function<Row(const Case&)>;

using Json = nlohmann::ordered_json;

/// Where tables are printed: the standard output, unless the JSON goes there.
std::FILE* table_stream(const Config& config);

/// The file appears whole or not at all.
void write_json(const Json& document, const std::string& path);

/// Prints rows as they come, and writes the JSON file at the end.
class Report {
 public:
  /// Throws at once if the file cannot be written.
  Report(const Config& config, int ranks, std::string transport);

  void add(const Row& row);
  void finish() const;
  [[nodiscard]] Json document() const;

 private:
  const Config& config_;
  int ranks_;
  std::string transport_;
  std::FILE* table_;
  std::vector<Row> rows_;
};

}  // namespace bench
