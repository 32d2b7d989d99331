// Orders a call on GPU tensors with the caller's stream. Through c10 alone, so that the backend
// compiles without a GPU toolkit.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

#include "capture.hpp"

namespace stretto::pytorch {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline bool is_capturing(c10::Device device) {
  return !device.is_cpu() && is_capturing(current_stream(device));
}

class StreamOrder {
 public:
  /// The call runs on the caller's current stream, unless it is given a `side` stream.
  explicit StreamOrder(c10::Device device, std::optional<c10::Stream> side = {})
      : is_aside_(side.has_value()) {
    if (device.is_cpu()) return;
    const c10::Stream current = current_stream(device);
    stream_ = side.value_or(current);
    is_captured_ = is_capturing(current);
    if (is_aside_ && (is_captured_ || !current.query())) {
      earlier_work_.emplace(device.type()).record(current);
    }
  }

  /// None on the CPU.
  [[nodiscard]] const std::optional<c10::Stream>& stream() const { return stream_; }
  [[nodiscard]] bool is_aside() const { return is_aside_; }
  [[nodiscard]] bool is_captured() const { return is_captured_; }

  /// Runs `body(comm)` after the work that the stream held, with any copies that it makes.
  template <class Body>
  void run(stretto_comm* comm, const Body& body) const {
    if (!stream_) return body(comm);
    if (earlier_work_) earlier_work_->synchronize();
    call_on(*stream_, comm, body);
    if (is_aside_) stream_->synchronize();
  }

  /// The same for a handle from stretto_enqueuing, so without waiting.
  template <class Body>
  void enqueue(stretto_comm* comm, const Body& body) const {
    if (!stream_) return;
    if (earlier_work_) earlier_work_->block(*stream_);
    call_on(*stream_, comm, body);
  }

  /// Runs `copy()` on the stream, to its end.
  template <class Copy>
  void finish(const Copy& copy) const {
    const c10::OptionalStreamGuard guard(stream_);
    copy();
    if (stream_) stream_->synchronize();
  }

 private:
  template <class Body>
  static void call_on(c10::Stream stream, stretto_comm* comm, const Body& body) {
    const c10::StreamGuard guard(stream);
    stretto_comm* view = nullptr;
    check(stretto_on_device_stream(comm, stream.native_handle(), &view));
    const std::unique_ptr<stretto_comm, void (*)(stretto_comm*)> owner(view, stretto_comm_free);
    body(view);
  }

  bool is_aside_;
  bool is_captured_ = false;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> earlier_work_;
};

}  // namespace stretto::pytorch
