// What a GPU program does around the library's calls. A module supplies it, so that benchmarks and
// tests can play the program without being built for a vendor.
#pragma once

#include <functional>
#include <memory>

#include "support/gpu.hpp"

namespace stretto::detail {

class GpuProgram {
 public:
  static constexpr int layer_floats = 1024;

  /// A kernel that updates `layer_floats` values, as a small layer of a model would.
  virtual void launch_layer(GpuStream stream, float* values) = 0;
  /// A graph, ready to replay, of what `enqueue` puts into the stream.
  virtual std::shared_ptr<void> capture(GpuStream stream, const std::function<void()>& enqueue) = 0;
  virtual void replay(GpuStream stream, void* graph) = 0;

 protected:
  ~GpuProgram() = default;
};

}  // namespace stretto::detail
