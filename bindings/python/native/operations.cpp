#include <nanobind/stl/vector.h>

#include <vector>

#include "requests.hpp"

namespace stretto::python {
namespace {

using namespace nb::literals;
using Counts = std::vector<std::size_t>;
using Use = Array::Use;
using Form = Operations::Form;

/// A further handle to a communicator, made step by step for one call.
class View {
 public:
  explicit View(stretto_comm* comm) : comm_(comm) {}

  /// Does nothing once a step has failed.
  template <class Make, class... Args>
  void add(Make make, Args... args) {
    if (status_ != STRETTO_OK) return;
    stretto_comm* next = nullptr;
    status_ = make(comm_, args..., &next);
    owner_.reset(comm_ = next);
  }

  template <class Function, class... Args>
  int call(Function function, Args... args) const {
    return status_ != STRETTO_OK ? status_ : function(comm_, args...);
  }

 private:
  stretto_comm* comm_;
  std::unique_ptr<stretto_comm, void (*)(stretto_comm*)> owner_{nullptr, stretto_comm_free};
  int status_ = STRETTO_OK;
};

/// One call's buffers, checked as the C++ API's types and lengths would check them.
class Call {
 public:
  /// A buffer that this rank does not use is a null handle.
  Call(const Operations& operations, nb::handle input, nb::handle output)
      : operations_(operations) {
    const bool is_alone = !input.is_valid() || !output.is_valid() || input.is(output);
    const bool is_enqueued = operations.form == Form::enqueued;
    if (output.is_valid()) {
      out_ = Array(output, is_alone ? "data" : "output", Use::write, is_enqueued);
    }
    if (input.is_valid()) {
      in_ = input.is(output) ? out_
                             : Array(input, is_alone ? "data" : "input", Use::read, is_enqueued);
    }
    if (in_.is_used() && out_.is_used() && in_.dtype() != out_.dtype()) {
      reject("input and output have different dtypes");
    }
    if (in_.is_used() || out_.is_used()) type = either().type();
  }

  /// Sets `count` to the length of one block, given how many each buffer holds.
  Call& in_blocks(std::size_t input_blocks, std::size_t output_blocks) {
    const bool output_decides = !in_.is_used() || output_blocks < input_blocks;
    count = output_decides ? out_.size() / output_blocks : in_.size() / input_blocks;
    check_length(in_, count * input_blocks);
    check_length(out_, count * output_blocks);
    return *this;
  }

  stretto_blocks input_blocks(Counts& counts) const { return blocks_of(in_, counts); }
  stretto_blocks output_blocks(Counts& counts) const { return blocks_of(out_, counts); }

  /// Complex numbers add up as pairs of floats.
  Call& reducing(const Operator& op) {
    if (either().is_complex()) {
      constexpr std::array linear{STRETTO_SUM, STRETTO_AVERAGE, STRETTO_SCALED_SUM,
                                  STRETTO_WEIGHTED_SUM, STRETTO_WEIGHTED_SUM_AT};
      if (std::ranges::count(linear, op.raw.op) == 0) {
        reject("complex numbers have only sum, average, scaled_sum and weighted_sum");
      }
      parts_ = 2;
      count *= parts_;
      type = either().type(parts_);
    }
    weight_ = op.weight;
    if (weight_.is_used() && weight_.type() != type) {
      reject("weight must have the dtype of {}, or of its real part", either().name());
    }
    return *this;
  }

  [[nodiscard]] const void* in() const { return in_.data(); }
  [[nodiscard]] void* out() const { return out_.data(); }
  [[nodiscard]] std::size_t in_count() const { return in_.size() * parts_; }
  [[nodiscard]] std::size_t out_count() const { return out_.size() * parts_; }

  /// Calls a function of the C API, and returns None or a request.
  template <class Function, class... Args>
  nb::object run(Function function, Args... args) {
    stretto_request* request = nullptr;
    const std::shared_ptr<stretto_comm> held = operations_.connection->open();
    operations_.connection->use([&](stretto_comm* comm) {
      View view(comm);
      // Where no GPU can be used this says why, and the pointer would be taken for the host's.
      if (operations_.form == Form::enqueued || in_.is_on_gpu() || out_.is_on_gpu() ||
          weight_.is_on_gpu()) {
        view.add(stretto_on_device_stream, operations_.stream);
      }
      if (operations_.wire) view.add(stretto_compressed, *operations_.wire);
      if (operations_.form == Form::persistent) view.add(stretto_persistent);
      const bool has_request =
          operations_.form == Form::async || operations_.form == Form::persistent;
      return view.call(function, args..., has_request ? &request : nullptr);
    });
    if (request == nullptr) return nb::none();
    if (operations_.form == Form::persistent) {
      return nb::cast(
          new PersistentRequest(operations_.connection, held, request, {in_, out_, weight_}),
          nb::rv_policy::take_ownership);
    }
    return nb::cast(new Request(held, request, {in_, out_, weight_}),
                    nb::rv_policy::take_ownership);
  }

  std::size_t count = 0;
  stretto_datatype type = STRETTO_U8;

 private:
  [[nodiscard]] const Array& either() const { return in_.is_used() ? in_ : out_; }

  static void check_length(const Array& array, std::size_t expected) {
    if (array.is_used() && array.size() != expected) {
      reject("{} has {} elements, but needs {}", array.name(), array.size(), expected);
    }
  }

  stretto_blocks blocks_of(const Array& array, Counts& counts) const {
    if (!array.is_used()) return {};
    const auto ranks = static_cast<std::size_t>(operations_.connection->size);
    if (counts.size() != ranks) reject("{} counts were given for {} ranks", counts.size(), ranks);
    std::size_t total = 0;
    for (std::size_t& one : counts) {
      if (one > array.size()) reject("{} has no block of {} elements", array.name(), one);
      total += one;
      one *= parts_;
    }
    check_length(array, total);
    return {counts.data(), nullptr};
  }

  const Operations& operations_;
  Array in_;
  Array out_;
  Array weight_;
  unsigned parts_ = 1;
};

std::size_t ranks(const Operations& self) { return self.connection->size; }

nb::handle at_root(const Operations& self, int root, nb::handle buffer) {
  return self.connection->rank == root ? buffer : nb::handle();
}

template <auto Function>
nb::object reduce_everywhere(const Operations& self, nb::handle input, nb::handle output,
                             const Operator& op) {
  Call call(self, input, output);
  call.in_blocks(Function == stretto_reduce_scatter ? ranks(self) : 1, 1).reducing(op);
  return call.run(Function, call.in(), call.out(), call.count, call.type, op.raw);
}

template <Form Other>
Operations in_form(const BlockingOperations& self) {
  return {self.connection, Other, self.wire};
}

nb::object with_status(const Operations& self, nb::object result, const stretto_status& status) {
  return self.form == Form::blocking ? nb::cast(status, nb::rv_policy::copy) : std::move(result);
}

Operator weighted_sum(nb::handle weight) {
  if (double number = 0; !nb::hasattr(weight, "__dlpack__") && nb::try_cast(weight, number)) {
    return {{STRETTO_WEIGHTED_SUM, number, nullptr, nullptr}};
  }
  const Array array(weight, "weight", Use::read, true);
  if (array.size() != 1) reject("weight has {} elements, but needs 1", array.size());
  return {{STRETTO_WEIGHTED_SUM_AT, 1, nullptr, array.data()}, array};
}

void define_operators(nb::module_& module) {
  const nb::class_<Operator> type(module, "Operator");
  for (const auto& [name, code] : std::initializer_list<std::pair<const char*, stretto_op>>{
           {"sum", STRETTO_SUM},
           {"product", STRETTO_PRODUCT},
           {"min", STRETTO_MIN},
           {"max", STRETTO_MAX},
           {"average", STRETTO_AVERAGE},
           {"bit_and", STRETTO_BIT_AND},
           {"bit_or", STRETTO_BIT_OR},
           {"bit_xor", STRETTO_BIT_XOR},
           {"logical_and", STRETTO_LOGICAL_AND},
           {"logical_or", STRETTO_LOGICAL_OR},
           {"logical_xor", STRETTO_LOGICAL_XOR}}) {
    module.attr(name) = Operator{stretto_builtin(code)};
  }
  module.def(
      "scaled_sum",
      [](double factor) { return Operator{{STRETTO_SCALED_SUM, factor, nullptr, nullptr}}; },
      "factor"_a);
  module.def("weighted_sum", weighted_sum, "weight"_a);
}

void define_messages(nb::class_<Operations>& operations) {
  operations.def(
      "send",
      [](const Operations& self, nb::handle data, int peer, int tag) {
        Call call(self, data, {});
        return call.run(stretto_send, call.in(), call.in_count(), call.type, peer, tag);
      },
      "data"_a, "peer"_a, "tag"_a = 0);
  operations.def(
      "recv",
      [](const Operations& self, nb::handle data, int peer, int tag) {
        Call call(self, {}, data);
        stretto_status status{};
        return with_status(
            self,
            call.run(stretto_recv, call.out(), call.out_count(), call.type, peer, tag, &status),
            status);
      },
      "data"_a, "peer"_a, "tag"_a = 0);
  operations.def(
      "send_recv",
      [](const Operations& self, nb::handle input, int destination, nb::handle output, int source,
         int send_tag, int recv_tag) {
        Call call(self, input, output);
        stretto_status status{};
        return with_status(
            self,
            call.run(stretto_send_recv, call.in(), call.in_count(), destination, send_tag,
                     call.out(), call.out_count(), source, recv_tag, call.type, &status),
            status);
      },
      "input"_a, "destination"_a, "output"_a, "source"_a, "send_tag"_a = 0, "recv_tag"_a = 0);
}

void define_reductions(nb::class_<Operations>& operations) {
  operations.def(
      "all_reduce",
      [](const Operations& self, nb::handle data, const Operator& op) {
        return reduce_everywhere<stretto_all_reduce>(self, data, data, op);
      },
      "data"_a, "op"_a);
  for (const auto& [name, function] :
       {std::pair{"all_reduce", &reduce_everywhere<stretto_all_reduce>},
        std::pair{"reduce_scatter", &reduce_everywhere<stretto_reduce_scatter>},
        std::pair{"scan", &reduce_everywhere<stretto_scan>},
        std::pair{"exclusive_scan", &reduce_everywhere<stretto_exclusive_scan>}}) {
    operations.def(name, function, "input"_a, "output"_a, "op"_a);
  }
  operations.def(
      "reduce",
      [](const Operations& self, nb::handle input, nb::handle output, const Operator& op,
         int root) {
        Call call(self, input, at_root(self, root, output));
        call.in_blocks(1, 1).reducing(op);
        return call.run(stretto_reduce, call.in(), call.out(), call.count, call.type, op.raw, root);
      },
      "input"_a, "output"_a.none(), "op"_a, "root"_a);
  operations.def(
      "reduce_scatter_v",
      [](const Operations& self, nb::handle input, Counts counts, nb::handle output,
         const Operator& op) {
        Call call(self, input, output);
        call.reducing(op);
        return call.run(stretto_reduce_scatter_v, call.in(), call.input_blocks(counts), call.out(),
                        call.out_count(), call.type, op.raw);
      },
      "input"_a, "counts"_a, "output"_a, "op"_a);
}

void define_movement(nb::class_<Operations>& operations) {
  operations.def("barrier",
                 [](const Operations& self) { return Call(self, {}, {}).run(stretto_barrier); });
  operations.def(
      "bcast",
      [](const Operations& self, nb::handle data, int root) {
        const bool gives = self.connection->rank == root;
        Call call(self, gives ? data : nb::handle(), gives ? nb::handle() : data);
        call.in_blocks(1, 1);
        return call.run(stretto_bcast, gives ? const_cast<void*>(call.in()) : call.out(),
                        call.count, call.type, root);
      },
      "data"_a, "root"_a);
  operations.def(
      "scatter",
      [](const Operations& self, nb::handle input, nb::handle output, int root) {
        Call call(self, at_root(self, root, input), output);
        call.in_blocks(ranks(self), 1);
        return call.run(stretto_scatter, call.in(), call.out(), call.count, call.type, root);
      },
      "input"_a.none(), "output"_a, "root"_a);
  operations.def(
      "gather",
      [](const Operations& self, nb::handle input, nb::handle output, int root) {
        Call call(self, input, at_root(self, root, output));
        call.in_blocks(1, ranks(self));
        return call.run(stretto_gather, call.in(), call.out(), call.count, call.type, root);
      },
      "input"_a, "output"_a.none(), "root"_a);
  operations.def(
      "all_gather",
      [](const Operations& self, nb::handle input, nb::handle output) {
        Call call(self, input, output);
        call.in_blocks(1, ranks(self));
        return call.run(stretto_all_gather, call.in(), call.out(), call.count, call.type);
      },
      "input"_a, "output"_a);
  operations.def(
      "all_to_all",
      [](const Operations& self, nb::handle input, nb::handle output) {
        Call call(self, input, output);
        call.in_blocks(ranks(self), ranks(self));
        return call.run(stretto_all_to_all, call.in(), call.out(), call.count, call.type);
      },
      "input"_a, "output"_a);
}

void define_variable_movement(nb::class_<Operations>& operations) {
  operations.def(
      "scatter_v",
      [](const Operations& self, nb::handle input, Counts counts, nb::handle output, int root) {
        Call call(self, at_root(self, root, input), output);
        return call.run(stretto_scatter_v, call.in(), call.input_blocks(counts), call.out(),
                        call.out_count(), call.type, root);
      },
      "input"_a.none(), "counts"_a, "output"_a, "root"_a);
  operations.def(
      "gather_v",
      [](const Operations& self, nb::handle input, nb::handle output, Counts counts, int root) {
        Call call(self, input, at_root(self, root, output));
        return call.run(stretto_gather_v, call.in(), call.in_count(), call.out(),
                        call.output_blocks(counts), call.type, root);
      },
      "input"_a, "output"_a.none(), "counts"_a, "root"_a);
  operations.def(
      "all_gather_v",
      [](const Operations& self, nb::handle input, nb::handle output, Counts counts) {
        Call call(self, input, output);
        return call.run(stretto_all_gather_v, call.in(), call.in_count(), call.out(),
                        call.output_blocks(counts), call.type);
      },
      "input"_a, "output"_a, "counts"_a);
  operations.def(
      "all_to_all_v",
      [](const Operations& self, nb::handle input, Counts input_counts, nb::handle output,
         Counts output_counts) {
        Call call(self, input, output);
        return call.run(stretto_all_to_all_v, call.in(), call.input_blocks(input_counts),
                        call.out(), call.output_blocks(output_counts), call.type);
      },
      "input"_a, "input_counts"_a, "output"_a, "output_counts"_a);
}

}  // namespace

void define_operations(nb::module_& module) {
  define_operators(module);
  module.attr("any_source") = STRETTO_ANY_SOURCE;
  module.attr("null_rank") = STRETTO_NULL_RANK;
  module.attr("any_tag") = STRETTO_ANY_TAG;
  nb::class_<stretto_status>(module, "Status")
      .def_ro("source", &stretto_status::source)
      .def_ro("tag", &stretto_status::tag)
      .def_ro("count", &stretto_status::count);
  nb::class_<Request>(module, "Request").def("test", &Request::test).def("wait", &Request::wait);
  nb::class_<PersistentRequest, Request>(module, "PersistentRequest")
      .def("start", &PersistentRequest::start, nb::rv_policy::none);

  nb::class_<Operations> operations(module, "Operations");
  define_value_calls(operations);
  define_messages(operations);
  define_reductions(operations);
  define_movement(operations);
  define_variable_movement(operations);
  nb::class_<BlockingOperations, Operations> blocking(module, "BlockingOperations");
  blocking.def("async_", in_form<Form::async>).def("persistent", in_form<Form::persistent>);
  define_exact_sums(module, blocking);
  define_waits(module);
}

}  // namespace stretto::python
