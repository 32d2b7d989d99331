// Copies from and to the program's buffers, which may be a GPU's.
#pragma once

#include <stretto/stretto.h>

#include <atomic>
#include <cstddef>

namespace stretto::preload {

inline std::atomic<bool> has_gpu_runtime = false;
/// Any communicator: Stretto's local copy knows every GPU that it serves.
inline stretto_comm* gpu_copier = nullptr;

/// Once in each tick of the coarse clock is enough, since a runtime takes far longer to start.
void look_for_gpu_runtime();

bool can_processor_read(const void* address);

inline bool is_on_gpu(const void* address) {
  return has_gpu_runtime.load(std::memory_order_relaxed) && !can_processor_read(address);
}

void copy_with_gpu(void* to, const void* from, std::size_t bytes);

}  // namespace stretto::preload
