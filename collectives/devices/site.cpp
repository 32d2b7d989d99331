#include "collectives/devices/site.hpp"

#include <algorithm>
#include <thread>

namespace stretto::detail {

Site::Site(const Call& call) {
  if (!call.may_use_gpu) return;
  Gpu& gpu = require_gpu();
  const auto locate = [&](const void* buffer, std::size_t count) {
    return buffer != nullptr && count != 0 ? gpu.locate(buffer) : Location{};
  };
  input_ = locate(call.input, call.input_count);
  const bool is_same = call.output == call.input && call.input_count != 0;
  output_ = is_same ? input_ : locate(call.output, call.output_count);
  if (call.extras != nullptr)
    right_device_ = locate(call.extras->right, call.extras->right_count).device;
  const int device =
      output_.device != on_host ? output_.device : std::max(input_.device, right_device_);
  stream_ = {device, call.stream};
}

void Site::wait() {
  while (!is_ready()) std::this_thread::yield();
}

void Site::wait_or_give_up() noexcept try { wait(); } catch (const Error&) {
  event_.reset();
}

}  // namespace stretto::detail
