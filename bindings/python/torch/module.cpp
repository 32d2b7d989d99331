// The extension module. It is compiled at the user's first import, where one unit is fastest, so
// its parts are headers.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

#include <optional>

#include "backend.hpp"

namespace stretto::pytorch {
namespace {

/// How long work that nobody waited for may delay the end of a group that was not shut down.
constexpr Milliseconds last_patience(2000);

/// A backend that stops before it is destroyed, whoever drops it.
class OwnedBackend : public Backend {
 public:
  using Backend::Backend;
  OwnedBackend(const OwnedBackend&) = delete;
  OwnedBackend& operator=(const OwnedBackend&) = delete;
  ~OwnedBackend() override { stop_without_gil(); }

  void stop_without_gil() {
    if (getpid() != process_) return;  // a forked child has none of the threads
    std::optional<py::gil_scoped_release> released;
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released.emplace();
    stop(last_patience);
  }

 private:
  pid_t process_ = getpid();
};

/// The GIL guards it.
auto& backends() {
  static auto* all = new std::vector<c10::weak_intrusive_ptr<OwnedBackend>>;
  return *all;
}

c10::intrusive_ptr<OwnedBackend> create(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                        int size, Milliseconds timeout) {
  c10::intrusive_ptr<OwnedBackend> backend;
  {
    const py::gil_scoped_release released;
    backend = c10::make_intrusive<OwnedBackend>(*store, rank, size, timeout);
  }
  std::erase_if(backends(), [](const auto& known) { return known.expired(); });
  backends().emplace_back(backend);
  return backend;
}

void stop_all() {
  for (const auto& known : std::exchange(backends(), {})) {
    if (const auto backend = known.lock()) backend->stop_without_gil();
  }
}

}  // namespace
}  // namespace stretto::pytorch

PYBIND11_MODULE(_backend, module) {
  using namespace stretto::pytorch;
  module.doc() = "built for torch " BUILT_FOR_TORCH;
  const py::class_<OwnedBackend, c10d::Backend, c10::intrusive_ptr<OwnedBackend>> type(module,
                                                                                       "Backend");
  module.def("create", create);
  module.def("stop_all", stop_all);
}
