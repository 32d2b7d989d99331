#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <utility>

namespace workloads {

/// A line on the standard error every two seconds, so short runs print none.
class Progress {
 public:
  explicit Progress(bool is_shown) : is_shown_(is_shown) {}

  template <class... Arguments>
  void report(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    if (!is_shown_) return;
    const auto now = Clock::now();
    if (now - last_ < std::chrono::seconds(2)) return;
    last_ = now;
    fmt::print(stderr, "{:6.1f} s  {}\n", std::chrono::duration<double>(now - start_).count(),
               fmt::format(format, std::forward<Arguments>(arguments)...));
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_shown_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_ = start_;
};

}  // namespace workloads
