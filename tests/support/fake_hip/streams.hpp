#pragma once

#include <functional>

#include "hip/hip_runtime_api.h"

/// Adds work to a stream, or to the graph that it is capturing.
void enqueue(hipStream_t stream, std::function<void()> work);
