// A graph of a stream's work, for tests and benchmarks.
#pragma once

#include <functional>
#include <stdexcept>

#include "stretto/device.hpp"
#include "support/hip.hpp"

namespace stretto::detail {

class HipGraph {
 public:
  HipGraph(const DeviceStream& stream, const std::function<void()>& enqueue) {
    hipGraph_t graph = nullptr;
    require(hipStreamBeginCapture(native(stream), hipStreamCaptureModeThreadLocal));
    enqueue();
    require(hipStreamEndCapture(native(stream), &graph));
    require(hipGraphInstantiateWithFlags(&runnable_, graph, 0));
    require(hipGraphDestroy(graph));
  }
  HipGraph(const HipGraph&) = delete;
  HipGraph& operator=(const HipGraph&) = delete;
  ~HipGraph() { static_cast<void>(hipGraphExecDestroy(runnable_)); }

  void launch(const DeviceStream& stream) const {
    require(hipGraphLaunch(runnable_, native(stream)));
  }

 private:
  static hipStream_t native(const DeviceStream& stream) {
    return static_cast<hipStream_t>(stream.native());
  }
  static void require(hipError_t result) {
    if (result != hipSuccess) throw std::runtime_error(hipGetErrorString(result));
  }

  hipGraphExec_t runnable_ = nullptr;
};

}  // namespace stretto::detail
