// Finds the GPU module, and only for a program that uses a GPU.
#pragma once

#include <atomic>
#include <ctime>

#include "support/gpu.hpp"

namespace stretto::detail {

/// Set once a module is loaded, or the program has a runtime for which none could be.
inline std::atomic<bool> has_gpu_runtime = false;
inline std::atomic<long> last_look_for_runtime = -1;

/// Throws, with the reasons, if there is none.
STRETTO_EXPORT Gpu& require_gpu();
/// Also throws if there is no such device.
Gpu& gpu_with(int device);

/// Where a pointer points. Throws if that is a GPU, and no module works with it.
Location locate_pointer(const void* pointer);

void look_for_runtime() noexcept;

/// Whether a raw pointer may be a device's: only if the program has loaded a GPU runtime. It is
/// enough to look once in each tick of the coarse clock, since a runtime takes far longer to start.
inline bool program_may_use_gpu() {
  if (has_gpu_runtime.load(std::memory_order_acquire)) return true;
  timespec now;
  if (clock_gettime(CLOCK_MONOTONIC_COARSE, &now) == 0 &&
      now.tv_sec + (now.tv_nsec << 32) == last_look_for_runtime.load(std::memory_order_acquire)) {
    return has_gpu_runtime.load(std::memory_order_acquire);
  }
  look_for_runtime();
  last_look_for_runtime.store(now.tv_sec + (now.tv_nsec << 32), std::memory_order_release);
  return has_gpu_runtime.load(std::memory_order_acquire);
}

}  // namespace stretto::detail
