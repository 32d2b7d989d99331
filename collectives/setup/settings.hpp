#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "collectives/setup/tuning.hpp"
#include "stretto/codes.h"
#include "stretto/options.hpp"
#include "support/timeout.hpp"

namespace stretto::detail {

/// "auto", "schedule", the algorithms of teams under this STRETTO_TRANSPORT, and the schedules.
STRETTO_EXPORT std::vector<std::string_view> algorithm_settings(
    const std::string& transport = "auto");
/// Throws, with `name`, unless the value is one of those. It loads no transport for a built-in one.
std::string checked_algorithm(const char* name, std::string value, const std::string& transport);

// Each throws for a bad value, with `name` and the good ones.
std::string one_of(const char* name, std::string value, const std::vector<std::string_view>& good);
Order parse_order(const char* name, const std::string& text);
bool parse_switch(const char* name, const std::string& text);

/// The timeout alone, which start-up needs before the ranks can tell each other of a bad setting.
Timeout timeout_of(const Options& options);

/// STRETTO_GPU. It holds for the whole process, so it is not among the options.
std::string gpu_setting();

/// Options with every gap filled from the environment or the defaults, and checked.
struct STRETTO_EXPORT Settings {
  explicit Settings(const Options& options);

  /// Each variable's name and its value here.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> variables() const;

  /// Whether ranks exchange their arrival times.
  [[nodiscard]] bool is_observed() const { return wants_summary || !trace.empty(); }

  std::string transport;
  std::string algorithm;
  bool names_team_algorithm;
  Order order;
  Timeout timeout;
  bool progress_thread;
  std::string tuning;
  std::vector<TuningRule> tuning_rules;
  std::string trace;
  bool wants_summary;
  std::function<bool()> while_waiting;
};

}  // namespace stretto::detail
