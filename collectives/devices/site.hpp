#pragma once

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
    if (has_gpu()) event_ = require_gpu().mark(stream_);
  }
  bool is_ready() {
    if (event_ != nullptr && require_gpu().has_passed(event_.get())) event_.reset();
    return !is_waiting();
  }
  [[nodiscard]] bool is_waiting() const { return event_ != nullptr; }
  void wait();
  /// For a call that has failed, perhaps because the GPU has.
  void wait_or_give_up() noexcept;

 private:
  Location input_;
  Location output_;
  int right_device_ = on_host;
  GpuStream stream_;
  std::shared_ptr<void> event_;
};

}  // namespace stretto::detail
