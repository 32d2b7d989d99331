#pragma once

#include <cstdio>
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
};

/// Prints rows as they come, and writes the JSON file at the end.
class Report {
 public:
  /// Throws at once if the file cannot be written.
  Report(const Config& config, int ranks, std::string transport);

  void add(const Row& row);
  void finish() const;

 private:
  void write_json() const;

  const Config& config_;
  int ranks_;
  std::string transport_;
  std::FILE* table_;
  std::vector<Row> rows_;
};

}  // namespace bench
