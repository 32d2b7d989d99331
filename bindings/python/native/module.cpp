#include <unistd.h>

#include <array>
#include <chrono>

#include "calls.hpp"

namespace stretto::python {
namespace {

nb::handle error_type;
unsigned long main_thread = 0;

}  // namespace

void raise_error(int code, const std::string& message) {
  constexpr std::array names{"ok",      "invalid_argument", "unavailable", "mismatch",
                             "timeout", "peer_lost",        "aborted",     "system"};
  const nb::object error = error_type(nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace")));
  error.attr("code") = names.at(code);
  PyErr_SetObject(error_type.ptr(), error.ptr());
  throw nb::python_error();
}

void stop_if_interpreter_is_ending() {
  while (Py_IsInitialized() == 0 && PyThread_get_thread_ident() != main_thread) pause();
}

// Only the main thread runs handlers, and it looks rarely because it must wait for the GIL.
int handle_signals(void* /*context*/) {
  if (PyThread_get_thread_ident() != main_thread || Py_IsInitialized() == 0) return 0;
  static std::chrono::steady_clock::time_point next_look;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look) return 0;
  next_look = now + std::chrono::milliseconds(50);
  const nb::gil_scoped_acquire held;
  return PyErr_CheckSignals();
}

}  // namespace stretto::python

NB_MODULE(_native, module) {
  using namespace stretto::python;
  nb::set_leak_warnings(false);
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  error_type = PyErr_NewException("stretto.Error", PyExc_RuntimeError, nullptr);
  if (!error_type.is_valid()) throw nb::python_error();
  module.attr("Error") = error_type;
  module.attr("__version__") = STRETTO_VERSION;
  define_operations(module);
  define_communicator(module);
  define_device_communicator(module);
}
