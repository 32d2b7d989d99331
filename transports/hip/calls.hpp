// How the module calls the runtime.
#pragma once

#include <memory>
#include <string_view>

#include "support/gpu.hpp"
#include "support/hip.hpp"
#include "support/raise.hpp"

namespace stretto::detail {

#ifndef STRETTO_NVIDIA
inline bool has_chosen_device() { return true; }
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

/// Makes a device current, and then gives the caller its own back.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    if (device == on_host) return;
    int current = on_host;
    if (has_chosen_device()) check(hipGetDevice(&current), "tell the current device");
    if (current == device) return;
    check(hipSetDevice(device), fmt::format("select device {}", device));
    previous_ = current;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_ != on_host) succeeds(hipSetDevice(previous_));
  }

 private:
  int previous_ = on_host;
};

/// Releasing fails only on a device that has failed, or in a runtime that is being unloaded.
template <class Handle>
std::shared_ptr<void> owning(Handle* handle, hipError_t (*release)(Handle*), int device) {
  return {handle, [release, device](Handle* owned) {
            try {
              const OnDevice on(device);
              succeeds(release(owned));
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
            }
          }};
}

/// `device` must be the current one.
inline std::shared_ptr<void> make_event(int device) {
  hipEvent_t event = nullptr;
  check(hipEventCreateWithFlags(&event, hipEventDisableTiming), "create an event");
  return owning(event, hipEventDestroy, device);
}

inline hipStream_t native(GpuStream stream) { return static_cast<hipStream_t>(stream.native); }

}  // namespace stretto::detail
