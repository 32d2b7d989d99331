#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string_view>
#include <system_error>

#include "stretto/error.hpp"

namespace stretto::detail {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void raise(ErrorCode code, fmt::format_string<Args...> text,
                                                  Args&&... args) {
  throw Error(code, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  raise(ErrorCode::invalid_argument, text, std::forward<Args>(args)...);
}

[[noreturn]] inline void raise_errno(std::string_view call) {
  raise(ErrorCode::system, "{} failed: {}", call, std::generic_category().message(errno));
}

/// Passes on the result of a system call, unless it is the -1 of a failure.
template <class Result>
Result checked(Result result, std::string_view call) {
  if (result == -1) raise_errno(call);
  return result;
}

}  // namespace stretto::detail
