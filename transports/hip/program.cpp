// GpuProgram over HIP's host calls.
#include "transports/hip/program.hpp"
#include "support/gpu_program.hpp"
#include "transports/hip/calls.hpp"

namespace stretto::detail {
namespace {

class HipProgram final : public GpuProgram {
 public:
  void launch_layer(GpuStream stream, float* values) override {
    const OnDevice on(stream.device);
    check(launch_layer_kernel(native(stream), values, layer_floats), "launch a kernel");
  }

  std::shared_ptr<void> capture(GpuStream stream, const std::function<void()>& enqueue) override {
    const OnDevice on(stream.device);
    check(hipStreamBeginCapture(native(stream), hipStreamCaptureModeThreadLocal), "begin a graph");
    enqueue();
    hipGraph_t graph = nullptr;
    check(hipStreamEndCapture(native(stream), &graph), "end a graph");
    const std::shared_ptr<void> owned = owning(graph, hipGraphDestroy, stream.device);
    hipGraphExec_t runnable = nullptr;
    check(hipGraphInstantiateWithFlags(&runnable, graph, 0), "prepare a graph");
    return owning(runnable, hipGraphExecDestroy, stream.device);
  }

  void replay(GpuStream stream, void* graph) override {
    const OnDevice on(stream.device);
    check(hipGraphLaunch(static_cast<hipGraphExec_t>(graph), native(stream)), "launch a graph");
  }
};

}  // namespace

GpuProgram& hip_program() {
  static HipProgram program;
  return program;
}

}  // namespace stretto::detail
