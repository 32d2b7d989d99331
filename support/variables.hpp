#pragma once

#include <cstdlib>
#include <string>

namespace stretto::detail {

/// An environment variable. One that is empty counts as unset.
inline std::string variable(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// The cclo module and stretto-info both read these.
inline std::string cclo_device_setting() { return variable("STRETTO_CCLO_DEVICE", "xrt:0"); }
inline std::string cclo_xclbin_setting() { return variable("STRETTO_CCLO_XCLBIN"); }
inline std::string cclo_address_setting() { return variable("STRETTO_CCLO_ADDRESS", "10.10.10.1"); }

}  // namespace stretto::detail
