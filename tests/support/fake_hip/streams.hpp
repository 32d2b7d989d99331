#pragma once

#include <atomic>
#include <functional>

#include "hip/hip_runtime_api.h"

/// Adds work to a stream, or to the graph that it is capturing.
void enqueue(hipStream_t stream, std::function<void()> work);

/// Streams that were made before this last changed have been destroyed.
inline std::atomic<int> resets = 0;
/// In all streams.
inline std::atomic<long> unfinished_work = 0;
