// Waits for several requests.
#include <nanobind/stl/optional.h>

#include <vector>

#include "requests.hpp"

namespace stretto::python {
namespace {

/// Holds the requests, since another thread may change their list during the wait.
struct HeldRequests {
  explicit HeldRequests(const nb::iterable& requests) : held(requests) {
    for (const nb::handle request : held) {
      if (!nb::isinstance<Request>(request)) throw nb::type_error("requests must all be Requests");
      handles.push_back(nb::cast<Request&>(request).handle());
    }
  }

  nb::tuple held;
  std::vector<stretto_request*> handles;
};

}  // namespace

void define_waits(nb::module_& module) {
  module.def(
      "wait_all",
      [](const nb::iterable& requests) {
        HeldRequests all(requests);
        call([&] { return stretto_wait_all(all.handles.data(), all.handles.size()); });
      },
      nb::arg("requests"));
  module.def(
      "wait_any",
      [](const nb::iterable& requests) {
        HeldRequests all(requests);
        const std::size_t count = all.handles.size();
        std::size_t index = 0;
        call([&] { return stretto_wait_any(all.handles.data(), count, &index, nullptr); });
        return index != count ? std::optional(index) : std::nullopt;
      },
      nb::arg("requests"));
}

}  // namespace stretto::python
