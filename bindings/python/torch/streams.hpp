// Orders a call on GPU tensors with the caller's stream. Through c10 alone, so that the backend
// compiles without a GPU toolkit.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

#include "errors.hpp"

namespace stretto::pytorch {

class StreamOrder {
 public:
  /// Notes the caller's current stream. Without `is_async`, the caller adds nothing to it
  /// meanwhile.
  StreamOrder(c10::Device device, bool is_async) : is_async_(is_async) {
    if (device.is_cpu()) return;
    const c10::impl::VirtualGuardImpl gpu(device.type());
    const c10::Stream current = gpu.getStream(device);
    // Later work on the caller's stream, such as the rest of backward, must not hold the call up.
    stream_ = is_async ? gpu.getStreamFromGlobalPool(device, true) : current;
    if (is_async && !current.query()) earlier_work_.emplace(device.type()).record(current);
  }

  /// Runs `body(comm)` after the work that the stream held, with any copies that it makes.
  template <class Body>
  void run(stretto_comm* comm, const Body& body) const {
    if (!stream_) return body(comm);
    const c10::StreamGuard guard(*stream_);
    if (earlier_work_) earlier_work_->synchronize();
    stretto_comm* view = nullptr;
    check(stretto_on_device_stream(comm, stream_->native_handle(), &view));
    const std::unique_ptr<stretto_comm, void (*)(stretto_comm*)> owner(view, stretto_comm_free);
    body(view);
    if (is_async_) stream_->synchronize();
  }

  /// Runs `copy()` on the stream, to its end.
  template <class Copy>
  void finish(const Copy& copy) const {
    const c10::OptionalStreamGuard guard(stream_);
    copy();
    if (stream_) stream_->synchronize();
  }

 private:
  bool is_async_;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> earlier_work_;
};

}  // namespace stretto::pytorch
