// Exact sums.
#include <stretto/device.hpp>

#include "arrays.hpp"

namespace stretto::python {
namespace {

using namespace nb::literals;

/// Each x[i], or each x[i] * y[i].
class Terms {
 public:
  explicit Terms(nb::handle terms) : x_(terms, "terms", Array::Use::read) { check(); }

  Terms(nb::handle x, nb::handle y) : x_(x, "x", Array::Use::read), y_(y, "y", Array::Use::read) {
    if (x_.dtype() != y_.dtype()) reject("x and y have different dtypes");
    if (x_.size() != y_.size()) reject("x has {} elements, but y has {}", x_.size(), y_.size());
    check();
  }

  /// The GIL stays held, since it guards the accumulator.
  void add_to(stretto_exact_accumulator& sum) const {
    const int status =
        y_.is_used() ? stretto_exact_add_products(&sum, x_.data(), y_.data(), x_.size(), x_.type())
                     : stretto_exact_add(&sum, x_.data(), x_.size(), x_.type());
    if (status != STRETTO_OK) raise_error(status, stretto_last_error());
  }

  [[nodiscard]] double sum_over_ranks(const Operations& ranks) const {
    if (ranks.wire) reject("an exact sum cannot be compressed");
    const stretto_datatype type = x_.type();
    double wide = 0;
    float narrow = 0;
    void* result = type == STRETTO_F64 ? static_cast<void*>(&wide) : &narrow;
    ranks.connection->use([&](stretto_comm* comm) {
      return y_.is_used() ? stretto_exact_dot(comm, x_.data(), y_.data(), x_.size(), type, result)
                          : stretto_exact_sum(comm, x_.data(), x_.size(), type, result);
    });
    return type == STRETTO_F64 ? wide : widened(narrow);
  }

 private:
  void check() const {
    if (x_.type() != STRETTO_F64 && x_.type() != STRETTO_F32)
      reject("{} must be of float64 or float32", x_.name());
    if (!x_.is_on_gpu() && !y_.is_on_gpu()) return;
    static const bool has_gpu = !devices().empty();
    if (!has_gpu) raise_error(STRETTO_UNAVAILABLE, "the terms are on a GPU, but none can be used");
  }

  /// A cast would lose a subnormal if the program flushes those to zero.
  static double widened(float narrow) {
    stretto_exact_accumulator sum{};
    double wide = 0;
    stretto_exact_add(&sum, &narrow, 1, STRETTO_F32);
    stretto_exact_round(&sum, STRETTO_F64, &wide);
    return wide;
  }

  Array x_;
  Array y_;
};

void define_accumulator(nb::module_& module) {
  using Sum = stretto_exact_accumulator;
  nb::class_<Sum>(module, "ExactAccumulator")
      .def("__init__", [](Sum* self) { new (self) Sum{}; })
      .def(
          "add",
          [](Sum& self, nb::handle terms) {
            if (!nb::isinstance<nb::float_>(terms) && !nb::isinstance<nb::int_>(terms))
              return Terms(terms).add_to(self);
            const auto term = static_cast<double>(nb::float_(terms));
            stretto_exact_add(&self, &term, 1, STRETTO_F64);
          },
          "terms"_a)
      .def(
          "add_products", [](Sum& self, nb::handle x, nb::handle y) { Terms(x, y).add_to(self); },
          "x"_a, "y"_a)
      .def(
          "merge", [](Sum& self, const Sum& other) { stretto_exact_merge(&self, &other); },
          "other"_a)
      .def("round", [](const Sum& self) {
        double result = 0;
        stretto_exact_round(&self, STRETTO_F64, &result);
        return result;
      });

  nb::class_<ExactAccumulators>(module, "ExactAccumulators")
      .def(
          "__init__",
          [](ExactAccumulators* self, std::size_t count) {
            new (self) ExactAccumulators{std::vector<Sum>(count)};
          },
          "count"_a)
      .def("__len__", [](const ExactAccumulators& self) { return self.sums.size(); })
      .def(
          "__getitem__",
          [](ExactAccumulators& self, std::ptrdiff_t index) -> Sum& {
            return self.sums.at(index < 0 ? index + std::ssize(self.sums) : index);
          },
          nb::rv_policy::reference_internal);
}

}  // namespace

void define_exact_sums(nb::module_& module, nb::class_<BlockingOperations, Operations>& blocking) {
  define_accumulator(module);
  blocking.def(
      "exact_sum",
      [](const BlockingOperations& self, nb::handle terms) {
        return Terms(terms).sum_over_ranks(self);
      },
      "terms"_a);
  blocking.def(
      "exact_dot",
      [](const BlockingOperations& self, nb::handle x, nb::handle y) {
        return Terms(x, y).sum_over_ranks(self);
      },
      "x"_a, "y"_a);
}

}  // namespace stretto::python
