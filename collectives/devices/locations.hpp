#pragma once

#include <memory>

#include "collectives/devices/loader.hpp"
#include "collectives/devices/shadows.hpp"
#include "stretto/detail/call.hpp"
#include "support/timeout.hpp"

namespace stretto::detail {

/// The GPUs that hold a call's two buffers.
struct Devices {
  int input = on_host;
  int output = on_host;

  [[nodiscard]] bool any() const { return input != on_host || output != on_host; }
};

/// Where a call's buffers are, and the work on its GPU stream that must end before it begins.
class Locations {
 public:
  /// False for nearly every call of a program that uses neither a GPU nor a card.
  static bool may_be_needed(const Call& call) { return call.may_use_gpu || shadows_exist(); }
  /// Null if all is in ordinary host memory, with no stream to follow. Buffers that the call
  /// ignores must be null. Throws if it needs a GPU and there is none.
  static std::unique_ptr<Locations> find(const Call& call, bool has_result = true);

  /// Whether a GPU has any part in the call.
  [[nodiscard]] bool has_gpu() const {
    return stream_.device != on_host || stream_.native != nullptr;
  }
  [[nodiscard]] Devices devices() const { return {input_.device, output_.device}; }
  [[nodiscard]] const Location& input() const { return input_; }
  [[nodiscard]] const Location& output() const { return output_; }
  /// Of a combine's second operand.
  [[nodiscard]] int right_device() const { return right_device_; }
  /// Of a weight that is given by its address.
  [[nodiscard]] int weight_device() const { return weight_device_; }
  [[nodiscard]] GpuStream stream() const { return stream_; }
  [[nodiscard]] Shadows& shadows() { return shadows_; }

  /// From now on, "ready" means that what the stream holds at this moment has ended.
  void mark();
  bool is_ready();
  [[nodiscard]] bool is_waiting() const { return !events_.empty(); }
  /// Throws at the timeout.
  void wait(const Timeout& timeout);
  /// For a call that has failed, perhaps because the GPU has.
  void wait_or_give_up(const Timeout& timeout) noexcept;

 private:
  void find_on_gpu(const Call& call);

  Location input_;
  Location output_;
  int right_device_ = on_host;
  int weight_device_ = on_host;
  GpuStream stream_;
  std::vector<std::shared_ptr<void>> events_;
  Shadows shadows_;
};

}  // namespace stretto::detail
