// How Python calls into the library: without the GIL, interruptibly, and with its errors raised.
#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <stretto/stretto.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace stretto::python {

namespace nb = nanobind;

/// Raises stretto.Error.
[[noreturn]] void raise_error(int code, const std::string& message);

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  raise_error(STRETTO_INVALID_ARGUMENT, fmt::format(text, std::forward<Args>(args)...));
}

/// For stretto_options::while_waiting. It leaves what a signal's handler raised for `call` to find.
int handle_signals(void* context);

/// Never returns in a daemon thread that has outlived the interpreter. Asking for the GIL would end
/// that thread by unwinding through a destructor, which ends the process.
void stop_if_interpreter_is_ending();

template <class Function>
void call(Function function) {
  int status = STRETTO_OK;
  {
    const nb::gil_scoped_release released;
    status = function();
    stop_if_interpreter_is_ending();
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status != STRETTO_OK) raise_error(status, stretto_last_error());
}

/// What a communicator and its views share. The GIL guards it.
struct Connection {
  std::shared_ptr<stretto_comm> comm;  // null once closed
  int rank;
  int size;
  bool is_in_use = false;

  static std::shared_ptr<Connection> own(stretto_comm* comm) {
    const auto free_without_gil = [](stretto_comm* freed) {  // leaving may wait for a peer
      const nb::gil_scoped_release released;
      stretto_comm_free(freed);
    };
    return std::make_shared<Connection>(
        Connection{{comm, free_without_gil}, stretto_rank(comm), stretto_size(comm)});
  }

  [[nodiscard]] std::shared_ptr<stretto_comm> open() const {
    if (comm == nullptr) reject("the communicator has been closed");
    return comm;
  }

  /// Calls `function(comm)`, which must not overlap with another thread's.
  template <class Function>
  void use(Function function) {
    const std::shared_ptr<stretto_comm> held = open();
    if (is_in_use) reject("another thread is in a call on this communicator");
    is_in_use = true;
    const std::unique_ptr<bool, decltype([](bool* flag) { *flag = false; })> reset(&is_in_use);
    call([&] { return function(held.get()); });
  }
};

/// stretto.Operations: a communicator's calls, in one of their forms.
struct Operations {
  enum class Form : std::uint8_t { blocking, async, persistent, enqueued };

  std::shared_ptr<Connection> connection;
  Form form = Form::blocking;
  std::optional<stretto_type> wire = {};  // as which floats travel
  void* stream = nullptr;                 // of the GPU
};

/// stretto.BlockingOperations, from which the other forms are made.
struct BlockingOperations : Operations {};

void define_operations(nb::module_& module);
/// Before the calls on arrays, which have the same names and take any object.
void define_value_calls(nb::class_<Operations>& operations);
void define_exact_sums(nb::module_& module, nb::class_<BlockingOperations, Operations>& blocking);
void define_waits(nb::module_& module);
void define_communicator(nb::module_& module);
void define_device_communicator(nb::module_& module);

}  // namespace stretto::python
