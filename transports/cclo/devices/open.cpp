#include <charconv>
#include <string_view>

#include "support/raise.hpp"
#include "support/variables.hpp"
#include "transports/cclo/device.hpp"

namespace stretto::detail::fpga {
namespace {

std::optional<unsigned> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  unsigned number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + prefix.size(), last, number);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

}  // namespace

std::shared_ptr<Device> open_device([[maybe_unused]] const stretto_roster& roster) {
  const std::string name = cclo_device_setting();
  if (name == "model") return open_model();
  if ([[maybe_unused]] const std::optional<unsigned> port = number_after("emulator:", name)) {
#ifdef STRETTO_HAS_ZEROMQ
    return open_emulator(*port, roster);
#else
    raise(ErrorCode::unavailable, "{} needs ZeroMQ, and Stretto was built without it", name);
#endif
  }
  if ([[maybe_unused]] const std::optional<unsigned> index = number_after("xrt:", name)) {
#ifdef STRETTO_HAS_XRT
    return open_xrt(*index, roster);
#else
    raise(ErrorCode::unavailable, "{} needs XRT, and Stretto was built without it", name);
#endif
  }
  reject("STRETTO_CCLO_DEVICE: '{}' is not one of xrt:INDEX, emulator:PORT, model", name);
}

}  // namespace stretto::detail::fpga
