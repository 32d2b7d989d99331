// Deadlines are whole nanoseconds, since arithmetic on floats could trap in the user's program.
#pragma once

#include <charconv>
#include <chrono>
#include <string>

#include "support/float_mode.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class Timeout {
 public:
  /// No limit.
  Timeout() = default;
  /// Zero is no limit, and so is anything over thirty years.
  explicit Timeout(std::chrono::duration<double> given) : seconds_(given) {
    const DefaultFloatMode mode;
    convert();
  }

  [[nodiscard]] Clock::duration limit() const { return limit_; }
  /// As it was given.
  [[nodiscard]] std::chrono::duration<double> seconds() const { return seconds_; }

 private:
  /// Twice this still fits the clock.
  static constexpr Clock::duration never = std::chrono::years(30);

  // Not inlined, or the compiler could move the arithmetic out of the guard.
  [[gnu::noinline]] void convert() {
    if (seconds_.count() > 0 && seconds_ < never)
      limit_ = std::chrono::round<Clock::duration>(seconds_);
  }

  std::chrono::duration<double> seconds_{};
  Clock::duration limit_ = never;
};

/// Throws for a bad value, with `name`.
inline std::chrono::duration<double> parse_timeout(const char* name, const std::string& text) {
  const DefaultFloatMode mode;
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size() || !(seconds >= 0)) {
    reject("{}: '{}' is not a number of seconds, such as 600 or 0.5, or 0 for no limit", name,
           text);
  }
  return std::chrono::duration<double>(seconds);
}

/// For example "600 s" or "0.25 s".
inline std::string describe_time(Clock::duration time) {
  const timespec parts = to_timespec(std::chrono::nanoseconds(time).count());
  std::string text = fmt::format("{}.{:09}", parts.tv_sec, parts.tv_nsec);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.back() == '.') text.pop_back();
  return text + " s";
}

}  // namespace stretto::detail
