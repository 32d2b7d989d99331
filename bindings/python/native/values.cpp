// Collectives that take one Python number, and return the result.
#include <array>
#include <bit>

#include "arrays.hpp"

namespace stretto::python {
namespace {

using namespace nb::literals;

bool is_value(PyObject* object) {
  return PyFloat_Check(object) || PyLong_Check(object) || PyComplex_Check(object) ||
         PyTuple_Check(object);
}

/// An argument that no array matches, so that those go on to the next overload.
class Value : public nb::object {
  NB_OBJECT_DEFAULT(Value, object, "complex | tuple[float, int]", is_value)
};

/// A Value as the library holds it.
class Element {
 public:
  explicit Element(const Value& value) {
    if (PyTuple_Check(value.ptr())) {
      if (nb::len(value) != 2) reject("a tuple must be a value and its place");
      const nb::object number = value[0];
      const bool is_integer = PyIndex_Check(number.ptr()) != 0;
      type = is_integer ? STRETTO_I64_WITH_PLACE : STRETTO_F64_WITH_PLACE;
      words = {is_integer ? integer(number) : bits(static_cast<double>(nb::float_(number))),
               integer(value[1])};
    } else if (PyLong_Check(value.ptr())) {
      type = STRETTO_I64;
      words = {integer(value)};
    } else {
      type = PyFloat_Check(value.ptr()) ? STRETTO_F64 : STRETTO_COMPLEX_F64;
      words = {bits(PyComplex_RealAsDouble(value.ptr())),
               bits(PyComplex_ImagAsDouble(value.ptr()))};
    }
  }

  /// A bool has become an int, so a sum counts those that are true.
  [[nodiscard]] nb::object to_python() const {
    const auto real = [this](int index) { return std::bit_cast<double>(words[index]); };
    switch (type) {
      case STRETTO_I64_WITH_PLACE: return nb::make_tuple(words[0], words[1]);
      case STRETTO_F64_WITH_PLACE: return nb::make_tuple(real(0), words[1]);
      case STRETTO_COMPLEX_F64: return nb::steal(PyComplex_FromDoubles(real(0), real(1)));
      case STRETTO_F64: return nb::float_(real(0));
      default: return nb::int_(words[0]);
    }
  }

  stretto_datatype type;
  std::array<std::int64_t, 2> words{};

 private:
  static std::int64_t bits(double number) { return std::bit_cast<std::int64_t>(number); }

  static std::int64_t integer(nb::handle number) {
    const long long result = PyLong_AsLongLong(number.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return result;
  }
};

/// Calls `function(comm, in, out, type)`.
template <class Function>
nb::object run_on(const Operations& self, const Value& value, Function function) {
  if (self.form != Operations::Form::blocking || self.wire)
    reject("a number is returned, so its call must block and cannot be compressed");
  const Element given(value);
  Element result = given;
  result.words = {};
  self.connection->use([&](stretto_comm* comm) {
    return function(comm, given.words.data(), result.words.data(), given.type);
  });
  return result.to_python();
}

stretto_operator raw(const Operator& op) {
  if (op.weight.is_used()) reject("a number's weight must be a number too");
  return op.raw;
}

template <auto Function>
nb::object reduce_value(const Operations& self, const Value& value, const Operator& op) {
  return run_on(self, value, [code = raw(op)](stretto_comm* comm, auto in, auto out, auto type) {
    return Function(comm, in, out, 1, type, code, nullptr);
  });
}

}  // namespace

void define_value_calls(nb::class_<Operations>& operations) {
  operations.def("all_reduce", reduce_value<stretto_all_reduce>, "value"_a, "op"_a);
  operations.def("scan", reduce_value<stretto_scan>, "value"_a, "op"_a);
  operations.def("exclusive_scan", reduce_value<stretto_exclusive_scan>, "value"_a, "op"_a);
  operations.def(
      "reduce",
      [](const Operations& self, const Value& value, const Operator& op, int root) {
        const nb::object result = run_on(
            self, value, [&, code = raw(op)](stretto_comm* comm, auto in, auto out, auto type) {
              return stretto_reduce(comm, in, out, 1, type, code, root, nullptr);
            });
        return self.connection->rank == root ? result : nb::none();
      },
      "value"_a, "op"_a, "root"_a);
  operations.def(
      "bcast",
      [](const Operations& self, const Value& value, int root) {
        return run_on(self, value, [root](stretto_comm* comm, auto in, auto out, auto type) {
          std::copy_n(in, 2, out);
          return stretto_bcast(comm, out, 1, type, root, nullptr);
        });
      },
      "value"_a, "root"_a);
}

}  // namespace stretto::python
