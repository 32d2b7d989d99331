// What Communicator and DeviceCommunicator have in common.
#pragma once

#include <nanobind/stl/string.h>

#include "calls.hpp"

namespace stretto::python {

struct Communicator : BlockingOperations {
  explicit Communicator(stretto_comm* comm) : BlockingOperations{{Connection::own(comm)}} {}
};

inline stretto_type wire_named(const std::string& wire) {
  if (wire != "f16" && wire != "bf16") reject("wire '{}' is not one of f16, bf16", wire);
  return wire == "f16" ? STRETTO_F16 : STRETTO_BF16;
}

/// For a class with a `connection`: its ranks, its timeout and its end.
template <class Class, class... Bases>
void define_connection(nb::class_<Class, Bases...>& type) {
  using namespace nb::literals;
  static constexpr auto abort = [](const Class& self, const std::string& reason) {
    const std::shared_ptr<stretto_comm> held = self.connection->comm;
    const nb::gil_scoped_release released;
    stretto_abort(held.get(), reason.c_str());
  };
  type.def_prop_ro("rank", [](const Class& self) { return self.connection->rank; })
      .def_prop_ro("size", [](const Class& self) { return self.connection->size; })
      .def("abort", abort, "reason"_a = "")
      .def(
          "set_timeout",
          [](const Class& self, double seconds) {
            self.connection->use(
                [&](stretto_comm* comm) { return stretto_set_timeout(comm, seconds); });
          },
          "seconds"_a)
      .def("close", [](const Class& self) { self.connection->comm.reset(); })
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](const Class& self, const nb::args& exception) {
        if (exception.size() > 1 && !exception[1].is_none())
          abort(self, nb::repr(exception[1]).c_str());
        self.connection->comm.reset();
      });
}

}  // namespace stretto::python
