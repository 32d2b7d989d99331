#pragma once

#include <cstdlib>
#include <string>

namespace stretto::detail {

/// An environment variable. One that is empty counts as unset.
inline std::string variable(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// The cclo module and stretto-info both read it.
inline std::string cclo_device_setting() { return variable("STRETTO_CCLO_DEVICE", "xrt:0"); }

}  // namespace stretto::detail
