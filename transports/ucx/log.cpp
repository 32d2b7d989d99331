#include "transports/ucx/log.hpp"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

namespace stretto::detail {
namespace {

// Neither has a destructor, since a communicator may be closed after its thread's have run.
thread_local int depth = 0;
thread_local std::array<char, 512> last_line{};

/// Parts of UCX's own format strings.
constexpr std::array<std::string_view, 7> expected_lines{
    "connect(fd=",
    "connection establishment for",
    "net.core.somaxconn",  // advice that follows a refused connection
    "maximum number of connection retries",
    "tcp_ep %p (state=%s)",
    "no %s transport to",
    "invalid configuration",  // Stretto's settings for TCP, where that is not in use
};

ucs_log_func_rc_t filter(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                         ucs_log_level_t level, const ucs_log_component_config_t* component,
                         const char* format, va_list arguments) {
  const auto is_in_format = [format](std::string_view part) {
    return std::string_view(format).find(part) != std::string_view::npos;
  };
  if (depth == 0 || component->log_level > UCS_LOG_LEVEL_WARN ||
      std::ranges::none_of(expected_lines, is_in_format)) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  if (level == UCS_LOG_LEVEL_ERROR)
    std::vsnprintf(last_line.data(), last_line.size(), format, arguments);
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

QuietLog::QuietLog() {
  [[maybe_unused]] static const bool is_installed = (ucs_log_push_handler(filter), true);
  if (depth++ == 0) last_line[0] = '\0';
}

QuietLog::~QuietLog() { --depth; }

std::string QuietLog::take_last_line() {
  std::string line = last_line.data();
  last_line[0] = '\0';
  return line;
}

}  // namespace stretto::detail
