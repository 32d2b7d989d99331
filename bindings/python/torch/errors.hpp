#pragma once

#include <c10/util/Exception.h>
#include <stretto/stretto.h>

#include <memory>
#include <string>

namespace stretto::pytorch {

inline void check(int status) {
  if (status == STRETTO_OK) return;
  const std::string message = std::string("stretto: ") + stretto_last_error();
  if (status == STRETTO_INVALID_ARGUMENT) C10_THROW_ERROR(ValueError, message);
  C10_THROW_ERROR(DistBackendError, message);
}

}  // namespace stretto::pytorch
