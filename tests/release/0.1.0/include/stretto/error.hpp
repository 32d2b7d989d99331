#pragma once

#include <stdexcept>
#include <string>

#include "stretto/codes.h"

namespace stretto {

enum class ErrorCode {
  /// Misuse that this rank caught before anything was sent. The communicator stays usable.
  invalid_argument = STRETTO_INVALID_ARGUMENT,
  /// A transport that was asked for cannot be used here.
  unavailable = STRETTO_UNAVAILABLE,
  /// Ranks disagree about a call or a setting.
  mismatch = STRETTO_MISMATCH,
  timeout = STRETTO_TIMEOUT,
  /// A rank died, or left while another needed it.
  peer_lost = STRETTO_PEER_LOST,
  /// A rank called abort, or threw.
  aborted = STRETTO_ABORTED,
  /// The operating system or a transport refused something.
  system = STRETTO_SYSTEM,
};

class STRETTO_EXPORT Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace stretto
