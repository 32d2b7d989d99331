#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "communicator.hpp"

namespace stretto::python {
namespace {

using namespace nb::literals;

/// Keyword arguments as stretto_options, whose strings it owns.
class Options {
 public:
  explicit Options(const nb::kwargs& given) {
    const std::map<std::string, const char**> fields{{"transport", &options_.transport},
                                                     {"algorithm", &options_.algorithm},
                                                     {"order", &options_.order},
                                                     {"timeout", &options_.timeout},
                                                     {"progress_thread", &options_.progress_thread},
                                                     {"tuning", &options_.tuning},
                                                     {"trace", &options_.trace}};
    for (const auto [key, value] : given) {
      const auto field = fields.find(nb::cast<std::string>(key));
      if (field == fields.end()) {
        reject(
            "'{}' is not one of transport, algorithm, order, timeout, progress_thread, tuning, "
            "trace",
            nb::cast<std::string>(key));
      }
      if (value.is_none()) continue;
      texts_.push_back(PyBool_Check(value.ptr()) ? nb::str(nb::int_(value)) : nb::str(value));
      *field->second = texts_.back().c_str();
    }
    options_.while_waiting = handle_signals;
  }

  [[nodiscard]] const stretto_options* get() const { return &options_; }

 private:
  std::vector<nb::str> texts_;
  stretto_options options_{};
};

/// `make` stores a handle, or null for a rank that is left out.
template <class Make>
std::optional<Communicator> derive(const Communicator& parent, Make make) {
  stretto_comm* made = nullptr;
  parent.connection->use([&](stretto_comm* comm) { return make(comm, &made); });
  return made != nullptr ? std::optional(Communicator(made)) : std::nullopt;
}

template <class Make, class... Args>
Communicator create(const nb::kwargs& given, Make make, Args... args) {
  const Options options(given);
  stretto_comm* made = nullptr;
  call([&] { return make(args..., options.get(), &made); });
  return Communicator(made);
}

struct Gatherer {
  nb::callable function;
  std::size_t ranks;
};

/// What it raises stays set, for `call` to find.
int gather_through_python(const void* mine, void* all, std::size_t bytes, void* context) {
  const nb::gil_scoped_acquire held;
  if (PyErr_Occurred() != nullptr) return 1;
  try {
    const auto& [function, ranks] = *static_cast<const Gatherer*>(context);
    const nb::object answer = function(nb::bytes(mine, bytes));
    std::vector<nb::bytes> parts;
    if (!nb::try_cast(answer, parts) || parts.size() != ranks) {
      reject("all_gather must return a list of {} bytes objects", ranks);
    }
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      if (parts[rank].size() != bytes)
        reject("all_gather changed the length of rank {}'s bytes", rank);
      std::memcpy(static_cast<char*>(all) + rank * bytes, parts[rank].data(), bytes);
    }
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
    return 1;
  }
}

nb::object allocate(const Communicator& self, const nb::object& shape, const nb::object& dtype) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  // NumPy checks the shape, and gives the size, without memory behind it.
  const nb::object like =
      numpy.attr("broadcast_to")(numpy.attr("zeros")(nb::tuple(), dtype), shape);
  if (nb::cast<bool>(like.attr("dtype").attr("hasobject"))) reject("dtype holds Python objects");
  const std::size_t bytes = std::max<std::size_t>(nb::cast<std::size_t>(like.attr("nbytes")), 1);
  void* memory = nullptr;
  self.connection->use([&](stretto_comm* comm) { return stretto_allocate(comm, bytes, &memory); });
  const nb::capsule owner(memory, [](void* released) noexcept { stretto_free(released); });
  const nb::object buffer = nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(memory, {bytes}, owner));
  return numpy.attr("ndarray")(shape, dtype, buffer);
}

BlockingOperations compressed(const Communicator& self, const std::string& wire) {
  return {{self.connection, self.form, wire_named(wire)}};
}

/// Counts in elements of `dtype`, or in bytes if that is None.
template <bool Waits>
std::optional<stretto_status> probe(const Communicator& self, int peer, int tag, nb::handle dtype) {
  const std::size_t bytes =
      dtype.is_none() ? 1
                      : nb::cast<std::size_t>(
                            nb::module_::import_("numpy").attr("dtype")(dtype).attr("itemsize"));
  int is_found = 1;
  stretto_status status{};
  self.connection->use([&](stretto_comm* comm) {
    return stretto_probe(comm, STRETTO_BYTES(bytes), peer, tag, Waits ? nullptr : &is_found,
                         &status);
  });
  return is_found != 0 ? std::optional(status) : std::nullopt;
}

}  // namespace

void define_communicator(nb::module_& module) {
  nb::class_<Communicator, BlockingOperations> type(module, "Communicator");
  define_connection(type);
  type.def(
          "__init__",
          [](Communicator* self, int rank, int size, nb::callable all_gather,
             const nb::kwargs& options) {
            Gatherer gatherer{std::move(all_gather), static_cast<std::size_t>(size)};
            new (self) Communicator(
                create(options, stretto_bootstrap, rank, size, gather_through_python, &gatherer));
          },
          "rank"_a, "size"_a, "all_gather"_a, "options"_a)
      .def_static("world", [](const nb::kwargs& options) { return create(options, stretto_world); })
      .def_prop_ro("transport",
                   [](const Communicator& self) -> std::string {
                     return stretto_transport_name(self.connection->open().get());
                   })
      .def_prop_ro("last_algorithm",
                   [](const Communicator& self) {
                     return stretto_last_algorithm(self.connection->open().get());
                   })
      .def("compressed", compressed, "wire"_a)
      .def("probe", probe<true>, "peer"_a = STRETTO_ANY_SOURCE, "tag"_a = STRETTO_ANY_TAG,
           "dtype"_a = nb::none())
      .def("try_probe", probe<false>, "peer"_a = STRETTO_ANY_SOURCE, "tag"_a = STRETTO_ANY_TAG,
           "dtype"_a = nb::none())
      .def("allocate", allocate, "shape"_a, "dtype"_a)
      .def(
          "split",
          [](const Communicator& self, int color, int key) {
            return derive(self, [&](stretto_comm* comm, stretto_comm** part) {
              return stretto_split(comm, color, key, part);
            });
          },
          "color"_a, "key"_a = 0)
      .def("split_by_host",
           [](const Communicator& self) { return derive(self, stretto_split_by_host); })
      .def("duplicate", [](const Communicator& self) { return derive(self, stretto_duplicate); })
      .def("shrink", [](const Communicator& self) { return derive(self, stretto_shrink); })
      .def_prop_ro("is_majority", [](const Communicator& self) {
        return stretto_is_majority(self.connection->open().get()) == 1;
      });

  module.def(
      "adopt",
      [](nb::handle comm, const nb::kwargs& options) {
        return create(options, stretto_adopt, nb::cast<int>(comm.attr("py2f")()));
      },
      "comm"_a, "options"_a);
  module.def(
      "make_thread_communicators",
      [](int size, const nb::kwargs& given) {
        const Options options(given);
        constexpr int most_threads = 1 << 20;
        if (size < 1 || size > most_threads) reject("size {} is not in 1..{}", size, most_threads);
        std::vector<stretto_comm*> made(size);
        call([&] { return stretto_make_thread_comms(size, options.get(), made.data()); });
        return std::vector<Communicator>(made.begin(), made.end());
      },
      "size"_a, "options"_a);
}

}  // namespace stretto::python
