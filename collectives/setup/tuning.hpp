// Which algorithm a call prefers, from a file that `stretto-bench --tune` wrote.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stretto/codes.h"

namespace stretto::detail {

/// It holds for calls whose larger buffer is longer than that of the rule before.
struct TuningRule {
  std::string transport;
  int ranks = 0;
  int hosts = 0;
  unsigned kind = 0;
  std::size_t longest_bytes = 0;
  std::string algorithm;

  auto operator<=>(const TuningRule&) const = default;
};

struct TuningLine {
  std::string text;
  std::optional<TuningRule> rule;
};

// These throw with the file's name and the line.
STRETTO_EXPORT std::vector<TuningLine> read_tuning_lines(const std::string& path);
/// In order.
STRETTO_EXPORT std::vector<TuningRule> read_tuning(const std::string& path);
STRETTO_EXPORT std::string format_tuning(std::vector<TuningRule> rules);

/// One communicator's rules.
class Preferences {
 public:
  /// The name must outlive this, as must the rules.
  void prefer_always(const char* algorithm) { always_ = algorithm; }
  /// In their order.
  void add(const TuningRule& rule) { rules_.push_back(&rule); }

  /// Null for the library's own choice.
  [[nodiscard]] const char* of(unsigned kind, std::size_t bytes) const;

 private:
  const char* always_ = nullptr;
  std::vector<const TuningRule*> rules_;
};

}  // namespace stretto::detail
