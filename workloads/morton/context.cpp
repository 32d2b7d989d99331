#include "workloads/morton/context.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>

#include "workloads/common/together.hpp"

namespace morton {

std::shared_ptr<Engine> gpu_engine(int device) {
  // If Stretto cannot use the GPU, this says why.
  const stretto::DeviceBuffer<std::byte> trial(0, device);
  std::string problems;
  for (const char* name : {"libstretto-morton-nvidia.so", "libstretto-morton-amd.so"}) {
    try {
      void* module = dlopen(name, RTLD_NOW | RTLD_LOCAL);
      void* entry = module != nullptr ? dlsym(module, "stretto_morton_engine") : nullptr;
      if (entry == nullptr) throw std::runtime_error(dlerror());
      Engine* engine =
          reinterpret_cast<decltype(&stretto_morton_engine)>(entry)(STRETTO_VERSION, device);
      if (engine == nullptr) throw std::runtime_error("it is of another version");
      return std::shared_ptr<Engine>(engine);
    } catch (const std::runtime_error& error) {
      problems.append("; ").append(name).append(": ").append(error.what());
    }
  }
  throw std::runtime_error("no module can build a tree on this GPU" + problems);
}

Context::Context(stretto::Communicator& comm, std::optional<int> gpu)
    : comm_(comm.duplicate()), is_on_gpu_(gpu.has_value()) {
  together([&] { engine_ = gpu ? gpu_engine(*gpu) : cpu_engine(); });
}

void Context::together(const std::function<void()>& work) {
  // Apart, so that the work is not timed as communication.
  std::exception_ptr problem;
  try {
    work();
  } catch (const std::exception&) {
    problem = std::current_exception();
  }
  communicate([&](auto& comm) {
    workloads::together(comm, [&] {
      if (problem) std::rethrow_exception(problem);
    });
  });
}

Context::Timer::Timer(Context& context, std::string_view phase)
    : context_(context),
      phase_(std::ranges::find(context.phases, phase, &Phase::name) - context.phases.begin()),
      earlier_communication_(context.communication_) {
  if (phase_ == context.phases.size()) context.phases.push_back({std::string(phase)});
  context.on_progress(phase, 0);
}

Context::Timer::~Timer() noexcept(false) {
  if (std::uncaught_exceptions() == earlier_exceptions_) context_.engine().wait();
  Phase& phase = context_.phases[phase_];
  phase.seconds += std::chrono::duration<double>(Clock::now() - start_).count();
  phase.communication += context_.communication_ - earlier_communication_;
}

}  // namespace morton
