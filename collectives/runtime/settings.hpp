#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "collectives/runtime/tuning.hpp"
#include "stretto/codes.h"
#include "stretto/options.hpp"

namespace stretto::detail {

/// "auto", "schedule", a team's engines, and the schedules.
STRETTO_EXPORT std::vector<std::string_view> algorithm_settings();

// Each throws for a bad value, with `name` and the good ones.
std::string one_of(const char* name, std::string value, const std::vector<std::string_view>& good);
Order parse_order(const char* name, const std::string& text);
bool parse_switch(const char* name, const std::string& text);
std::chrono::duration<double> parse_timeout(const char* name, const std::string& text);

/// The timeout alone, which start-up needs before the ranks can tell each other of a bad setting.
std::chrono::duration<double> timeout_of(const Options& options);

/// STRETTO_GPU. It holds for the whole process, so it is not among the options.
std::string gpu_setting();

/// Options with every gap filled from the environment or the defaults, and checked.
struct STRETTO_EXPORT Settings {
  explicit Settings(const Options& options);

  /// Each variable's name and its value here.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> variables() const;

  [[nodiscard]] bool names_team_engine() const {
    return algorithm == "eager" || algorithm == "staged";
  }
  /// Whether ranks exchange their arrival times.
  [[nodiscard]] bool is_observed() const { return wants_summary || !trace.empty(); }

  std::string transport;
  std::string algorithm;
  Order order;
  std::chrono::duration<double> timeout;
  bool progress_thread;
  std::string tuning;
  std::shared_ptr<const std::vector<TuningRule>> tuning_rules;
  std::string trace;
  bool wants_summary;
  std::function<bool()> while_waiting;
};

}  // namespace stretto::detail
