// The enqueued form.
#include <nanobind/stl/string.h>

#include <bit>

#include "communicator.hpp"

namespace stretto::python {
namespace {

using namespace nb::literals;

struct DeviceCommunicator {
  DeviceCommunicator(const Communicator& ranks, int device) {
    stretto_comm* made = nullptr;
    ranks.connection->use(
        [&](stretto_comm* comm) { return stretto_enqueuing(comm, device, &made); });
    connection = Connection::own(made);
  }

  std::shared_ptr<Connection> connection;
};

/// stretto.EnqueuedOperations.
struct EnqueuedOperations : Operations {};

/// stretto.batch.
struct Batch {};

void* handle_of(const nb::object& stream) {
  nb::object address = stream;
  if (nb::hasattr(stream, "__cuda_stream__")) {
    address = stream.attr("__cuda_stream__")()[1];
  } else if (nb::hasattr(stream, "cuda_stream")) {
    address = stream.attr("cuda_stream");
  }
  if (std::uintptr_t number = 0; nb::try_cast(address, number, false)) {
    return std::bit_cast<void*>(number);
  }
  throw nb::type_error(fmt::format("stream must be a GPU stream or its address, not {}",
                                   nb::inst_name(stream).c_str())
                           .c_str());
}

/// Any thread may ask, also while another is in a call.
template <int (*Question)(stretto_comm*)>
void ask(const DeviceCommunicator& self) {
  const std::shared_ptr<stretto_comm> held = self.connection->open();
  call([&] { return Question(held.get()); });
}

}  // namespace

void define_device_communicator(nb::module_& module) {
  nb::class_<EnqueuedOperations, Operations>(module, "EnqueuedOperations")
      .def(
          "compressed",
          [](EnqueuedOperations self, const std::string& wire) {
            self.wire = wire_named(wire);
            return self;
          },
          "wire"_a);

  nb::class_<DeviceCommunicator> type(module, "DeviceCommunicator");
  define_connection(type);
  type.def(nb::init<const Communicator&, int>(), "comm"_a, "device"_a)
      .def(
          "on",
          [](const DeviceCommunicator& self, const nb::object& stream) {
            return EnqueuedOperations{
                {self.connection, Operations::Form::enqueued, {}, handle_of(stream)}};
          },
          "stream"_a)
      .def("check", ask<stretto_check>)
      .def("finish", ask<stretto_finish>);

  nb::class_<Batch>(module, "batch")
      .def(nb::init<>())
      .def("__enter__", [](const Batch&) { call(stretto_batch_begin); })
      .def("__exit__", [](const Batch&, const nb::args&) { call(stretto_batch_end); });
}

}  // namespace stretto::python
