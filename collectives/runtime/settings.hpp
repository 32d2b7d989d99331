#pragma once

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "stretto/codes.h"
#include "stretto/options.hpp"

namespace stretto::detail {

// Each throws for a bad value, with `name` and the good ones.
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

  std::string transport;
  std::string algorithm;
  Order order;
  std::chrono::duration<double> timeout;
  bool progress_thread;
  std::function<bool()> while_waiting;
};

}  // namespace stretto::detail
