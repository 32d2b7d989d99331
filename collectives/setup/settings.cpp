#include "collectives/setup/settings.hpp"

#include <algorithm>
#include <filesystem>

#include "collectives/schedules/selection.hpp"
#include "collectives/setup/modules.hpp"
#include "support/raise.hpp"
#include "support/variables.hpp"

namespace stretto::detail {
namespace {

bool is_among(const std::vector<std::string_view>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

/// The program may change its directory later.
std::string made_absolute(const std::string& path) {
  return path.empty() ? path : std::filesystem::absolute(path).string();
}

template <class T, class Parse>
T given_or_read(const std::optional<T>& given, const char* name, const char* fallback,
                Parse parse) {
  return given ? *given : parse(name, variable(name, fallback));
}

}  // namespace

std::vector<std::string_view> algorithm_settings(const std::string& transport) {
  std::vector<std::string_view> names{"auto", "schedule"};
  for (const auto& more : {team_algorithms(transport), algorithm_names()})
    names.insert(names.end(), more.begin(), more.end());
  return names;
}

std::string checked_algorithm(const char* name, std::string value, const std::string& transport) {
  if (value == "auto" || is_among(algorithm_settings(), value)) return value;
  return one_of(name, std::move(value), algorithm_settings(transport));
}

std::string one_of(const char* name, std::string value, const std::vector<std::string_view>& good) {
  if (!is_among(good, value)) {
    std::string list;
    for (const std::string_view one : good)
      list += fmt::format("{}{}", list.empty() ? "" : ", ", one);
    reject("{}: '{}' is not one of {}", name, value, list);
  }
  return value;
}

Order parse_order(const char* name, const std::string& text) {
  return one_of(name, text, {"fixed", "any"}) == "any" ? Order::any : Order::fixed;
}

bool parse_switch(const char* name, const std::string& text) {
  return one_of(name, text, {"0", "1"}) == "1";
}

Timeout timeout_of(const Options& options) {
  const DefaultFloatMode mode;
  const auto timeout = given_or_read(options.timeout, "STRETTO_TIMEOUT", "600", parse_timeout);
  if (!(timeout.count() >= 0)) reject("Options::timeout: {} s is not 0 or more", timeout.count());
  return Timeout(timeout);
}

std::string gpu_setting() {
  std::string value = variable("STRETTO_GPU", "auto");
  if (value.find('/') != std::string::npos) return value;
  return one_of("STRETTO_GPU", value, {"auto", "nvidia", "amd", "off"});
}

Settings::Settings(const Options& options)
    : transport(options.transport.value_or(variable("STRETTO_TRANSPORT", "auto"))),
      algorithm(checked_algorithm(options.algorithm ? "Options::algorithm" : "STRETTO_ALGORITHM",
                                  options.algorithm.value_or(variable("STRETTO_ALGORITHM", "auto")),
                                  transport)),
      names_team_algorithm(algorithm != "auto" && algorithm != "schedule" &&
                           !is_among(algorithm_names(), algorithm)),
      order(given_or_read(options.order, "STRETTO_ORDER", "fixed", parse_order)),
      timeout(timeout_of(options)),
      progress_thread(
          given_or_read(options.progress_thread, "STRETTO_PROGRESS_THREAD", "0", parse_switch)),
      tuning(options.tuning.value_or(variable("STRETTO_TUNING"))),
      tuning_rules(tuning.empty() ? std::vector<TuningRule>() : read_tuning(tuning)),
      trace(made_absolute(options.trace.value_or(variable("STRETTO_TRACE")))),
      wants_summary(one_of("STRETTO_LOG", variable("STRETTO_LOG", "off"), {"off", "summary"}) ==
                    "summary"),
      while_waiting(options.while_waiting) {}

std::vector<std::pair<std::string, std::string>> Settings::variables() const {
  return {{"STRETTO_TRANSPORT", transport},
          {"STRETTO_ALGORITHM", algorithm},
          {"STRETTO_ORDER", order == Order::any ? "any" : "fixed"},
          {"STRETTO_TIMEOUT", fmt::format("{:g}", timeout.seconds().count())},
          {"STRETTO_PROGRESS_THREAD", progress_thread ? "1" : "0"},
          {"STRETTO_TUNING", tuning},
          {"STRETTO_TRACE", trace},
          {"STRETTO_LOG", wants_summary ? "summary" : "off"},
          {"STRETTO_GPU", gpu_setting()},
          {"STRETTO_CCLO_DEVICE", cclo_device_setting()},
          {"STRETTO_CCLO_XCLBIN", cclo_xclbin_setting()},
          {"STRETTO_CCLO_ADDRESS", cclo_address_setting()}};
}

}  // namespace stretto::detail
