// How the module calls the runtime.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "support/gpu.hpp"
#include "support/hip.hpp"
#include "support/raise.hpp"
#include "transports/hip/context.hpp"

namespace stretto::detail {

#ifdef __HIP_PLATFORM_AMD__
/// Here every thread has a device, and a device has one context. This is its index plus one.
using ThreadContext = int;

inline ThreadContext thread_context() {
  int device = 0;
  return hipGetDevice(&device) == hipSuccess ? device + 1 : 0;
}

inline hipError_t set_thread_context(ThreadContext context) { return hipSetDevice(context - 1); }
#endif

/// For a failure that has a remedy, or none worth reporting. The next launch must not see it.
inline bool succeeds(hipError_t result) {
  if (result != hipSuccess) static_cast<void>(hipGetLastError());
  return result == hipSuccess;
}

inline void check(hipError_t result, std::string_view action) {
  if (!succeeds(result)) {
    raise(ErrorCode::system, "the GPU failed to {}: {}", action, hipGetErrorString(result));
  }
}

/// 0 for a thread that has chosen none.
inline int device_of_thread(ThreadContext context = thread_context()) {
  int device = 0;
  if (context != ThreadContext{}) check(hipGetDevice(&device), "tell the current device");
  return device;
}

/// Makes a device current, and then gives the thread its own context back, or its lack of one.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    if (device == on_host) return;
    previous_ = thread_context();
    // A thread with none may stay on device 0, where its next call would put it anyway.
    has_moved_ = device != device_of_thread(previous_);
    if (has_moved_ || previous_ == ThreadContext{})
      check(hipSetDevice(device), fmt::format("select device {}", device));
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (has_moved_) succeeds(set_thread_context(previous_));
  }

 private:
  ThreadContext previous_{};
  bool has_moved_ = false;
};

/// The deleter of all that the module makes.
struct Release {
  std::function<hipError_t(void*)> release;
  int device;
  Context context = Context::current();

  // Releasing fails only on a device that has failed, or in a runtime that is being unloaded.
  void operator()(void* handle) const {
    if (!context.is_alive()) return;
    try {
      const OnDevice on(device);
      succeeds(release(handle));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
};

/// `device` must be the current one.
template <class Handle>
std::shared_ptr<void> owning(Handle* handle, hipError_t (*release)(Handle*), int device) {
  return {handle,
          Release{[release](void* owned) { return release(static_cast<Handle*>(owned)); }, device}};
}

/// `device` must be the current one.
inline std::shared_ptr<void> make_event(int device) {
  hipEvent_t event = nullptr;
  check(hipEventCreateWithFlags(&event, hipEventDisableTiming), "create an event");
  return owning(event, hipEventDestroy, device);
}

inline hipStream_t native(GpuStream stream) { return static_cast<hipStream_t>(stream.native); }

}  // namespace stretto::detail
