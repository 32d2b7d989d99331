// The library that torch loads. Python reaches it through torch's operators, so it depends on the
// release of torch but not on that of Python. It may be compiled where it is used, and one unit is
// fastest, so its parts are headers.
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"

namespace stretto::pytorch {
namespace {

/// The loader reads this from the file.
[[gnu::used]] const char stamp[] = "built for torch " BUILT_FOR_TORCH;

/// An operator can take neither a store nor a backend, so `carrier` brings the one and takes the
/// other back.
void connect(const c10::intrusive_ptr<c10d::ProcessGroup>& carrier, std::int64_t milliseconds,
             bool is_known_as_gloo, bool may_enqueue) {
  carrier->setBackend(
      c10::kCPU, c10d::ProcessGroup::BackendType::CUSTOM,
      c10::make_intrusive<Backend>(carrier->getStore(), carrier->getRank(), carrier->getSize(),
                                   Milliseconds(milliseconds),
                                   is_known_as_gloo ? "gloo" : "stretto", may_enqueue));
}

}  // namespace
}  // namespace stretto::pytorch

TORCH_LIBRARY(stretto, library) {
  library.def("connect", stretto::pytorch::connect);
  library.def("abandon_all", stretto::pytorch::Connection::abandon_all);
}
