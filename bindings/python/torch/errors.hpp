#pragma once

#include <c10/util/Exception.h>
#include <stretto/stretto.h>

#include <chrono>
#include <memory>
#include <string>

namespace stretto::pytorch {

using Milliseconds = std::chrono::milliseconds;

/// Python sees a DistBackendError, and a work's result tells it from the others.
class TimedOut : public c10::DistBackendError {
  using DistBackendError::DistBackendError;
};

inline void check(int status) {
  if (status == STRETTO_OK) return;
  const std::string message = std::string("stretto: ") + stretto_last_error();
  if (status == STRETTO_INVALID_ARGUMENT) C10_THROW_ERROR(ValueError, message);
  if (status == STRETTO_TIMEOUT) throw TimedOut({__func__, __FILE__, __LINE__}, message);
  C10_THROW_ERROR(DistBackendError, message);
}

}  // namespace stretto::pytorch
