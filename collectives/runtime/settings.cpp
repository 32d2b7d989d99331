#include "collectives/runtime/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "collectives/schedules/selection.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

std::string variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

std::string one_of(const char* name, std::string value, const std::vector<std::string_view>& good) {
  if (std::find(good.begin(), good.end(), value) == good.end()) {
    reject("{}: '{}' is not one of {}", name, value, fmt::join(good, ", "));
  }
  return value;
}

bool is_second(const char* name, const char* first, const char* second) {
  return one_of(name, variable(name, first), {first, second}) == second;
}

std::string checked_algorithm(const Options& options) {
  std::vector<std::string_view> names = algorithm_names();
  names.insert(names.begin(), {"auto", "schedule"});
  if (options.algorithm) return one_of("Options::algorithm", *options.algorithm, names);
  return one_of("STRETTO_ALGORITHM", variable("STRETTO_ALGORITHM", "auto"), names);
}

std::chrono::duration<double> checked_timeout(const Options& options) {
  const std::string text = options.timeout ? fmt::to_string(options.timeout->count())
                                           : variable("STRETTO_TIMEOUT", "600");
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size() || !(seconds >= 0)) {
    reject("{}: '{}' is not a number of seconds, such as 600 or 0.5, or 0 for no limit",
           options.timeout ? "Options::timeout" : "STRETTO_TIMEOUT", text);
  }
  return std::chrono::duration<double>(seconds);
}

Order checked_order(const Options& options) {
  if (options.order) return *options.order;
  return is_second("STRETTO_ORDER", "fixed", "any") ? Order::any : Order::fixed;
}

}  // namespace

Settings::Settings(const Options& options)
    : transport(options.transport.value_or(variable("STRETTO_TRANSPORT", "auto"))),
      algorithm(checked_algorithm(options)),
      order(checked_order(options)),
      timeout(checked_timeout(options)),
      progress_thread(options.progress_thread ? *options.progress_thread
                                              : is_second("STRETTO_PROGRESS_THREAD", "0", "1")) {}

std::vector<std::pair<std::string, std::string>> Settings::variables() const {
  return {{"STRETTO_TRANSPORT", transport},
          {"STRETTO_ALGORITHM", algorithm},
          {"STRETTO_ORDER", order == Order::any ? "any" : "fixed"},
          {"STRETTO_TIMEOUT", fmt::to_string(timeout.count())},
          {"STRETTO_PROGRESS_THREAD", progress_thread ? "1" : "0"}};
}

}  // namespace stretto::detail
