#pragma once

#include <chrono>

#include "collectives/devices/loader.hpp"
#include "stretto/detail/call.hpp"

namespace stretto::detail {

/// The devices that hold a call's two buffers.
struct Devices {
  int input = on_host;
  int output = on_host;

  [[nodiscard]] bool any() const { return input != on_host || output != on_host; }
};

/// Where an operation's buffers are, and the work on its stream that must end before it begins.
class Site {
 public:
  Site() = default;
  /// Throws if the call needs a GPU and there is none.
  explicit Site(const Call& call);

  /// Whether a GPU has any part in the call.
  [[nodiscard]] bool has_gpu() const {
    return stream_.device != on_host || stream_.native != nullptr;
  }
  [[nodiscard]] Devices devices() const { return {input_.device, output_.device}; }
  [[nodiscard]] const Location& input() const { return input_; }
  [[nodiscard]] const Location& output() const { return output_; }
  /// Of a combine's second operand.
  [[nodiscard]] int right_device() const { return right_device_; }
  [[nodiscard]] GpuStream stream() const { return stream_; }

  /// From now on, "ready" means that what the stream holds at this moment has ended.
  void mark() {
    if (has_gpu()) mark_streams();
  }
  bool is_ready() { return !is_waiting() || have_events_passed(); }
  [[nodiscard]] bool is_waiting() const { return !events_.empty(); }
  /// Throws after `timeout`, unless that is zero.
  void wait(std::chrono::duration<double> timeout);
  /// For a call that has failed, perhaps because the GPU has.
  void wait_or_give_up(std::chrono::duration<double> timeout) noexcept;

 private:
  void mark_streams();
  bool have_events_passed();

  Location input_;
  Location output_;
  int right_device_ = on_host;
  GpuStream stream_;
  std::vector<std::shared_ptr<void>> events_;
};

}  // namespace stretto::detail
