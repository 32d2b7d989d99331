#include "collectives/devices/site.hpp"

#include <algorithm>
#include <thread>

#include "support/system.hpp"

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

void Site::mark_streams() {
  events_.clear();
  const auto mark_one = [&](GpuStream stream) {
    if (auto event = require_gpu().mark(stream)) events_.push_back(std::move(event));
  };
  mark_one(stream_);
  // With no stream given, each buffer follows its own device's default one.
  for (const int device : {input_.device, right_device_}) {
    if (stream_.native == nullptr && device != on_host && device != stream_.device)
      mark_one({device});
  }
}

bool Site::have_events_passed() {
  std::erase_if(events_, [](const auto& event) { return require_gpu().has_passed(event.get()); });
  return events_.empty();
}

void Site::wait(std::chrono::duration<double> timeout) {
  if (!is_waiting()) return;
  for (const auto start = Clock::now(); !is_ready(); std::this_thread::yield()) {
    if (timeout.count() > 0 && Clock::now() - start > timeout) {
      raise(ErrorCode::timeout, "work on a GPU stream did not end within {:g} s", timeout.count());
    }
  }
}

void Site::wait_or_give_up(std::chrono::duration<double> timeout) noexcept try {
  wait(timeout);
} catch (const Error&) {
  events_.clear();
}

}  // namespace stretto::detail
