#include "bindings/mpi/datatypes.hpp"

#include <algorithm>
#include <initializer_list>
#include <mutex>
#include <span>

#include "bindings/mpi/errors.hpp"
#include "bindings/mpi/process.hpp"

namespace stretto::preload {
namespace {

using SharedLayout = std::shared_ptr<const Layout>;

int layout_key = 0;
/// Of types that had a layout. MPI reuses their handles.
std::atomic<std::uint64_t> deletions = 0;

/// How many arguments of each sort a datatype's constructor had.
struct Envelope {
  int combiner = 0;
  MPI_Count integers = 0;
  MPI_Count addresses = 0;
  MPI_Count large_counts = 0;
  MPI_Count types = 0;

  explicit Envelope(MPI_Datatype type) {
    // The classic call refuses a type that was made with large counts.
    if (PMPI_Type_get_envelope_c != nullptr) {
      check(PMPI_Type_get_envelope_c(type, &integers, &addresses, &large_counts, &types, &combiner),
            "MPI_Type_get_envelope_c");
      return;
    }
    std::array<int, 3> counts{};
    check(PMPI_Type_get_envelope(type, counts.data(), &counts[1], &counts[2], &combiner),
          "MPI_Type_get_envelope");
    integers = counts[0];
    addresses = counts[1];
    types = counts[2];
  }

  /// Otherwise it is predefined, or one of Fortran's kinds.
  [[nodiscard]] bool is_derived() const { return types != 0; }
};

/// The arguments of a derived type's constructor.
struct Arguments {
  /// In the order of the constructor's parameters, whether it had large counts or not.
  std::vector<MPI_Count> numbers;
  std::vector<SharedLayout> parts;
};

SharedLayout decode(MPI_Datatype type);

Arguments arguments_of(MPI_Datatype type, const Envelope& envelope) {
  std::vector<int> integers(envelope.integers);
  std::vector<MPI_Aint> addresses(envelope.addresses);
  std::vector<MPI_Count> large(envelope.large_counts);
  std::vector<MPI_Datatype> types(envelope.types);
  check(large.empty()
            ? PMPI_Type_get_contents(
                  type, static_cast<int>(integers.size()), static_cast<int>(addresses.size()),
                  static_cast<int>(types.size()), integers.data(), addresses.data(), types.data())
            : PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses,
                                       envelope.large_counts, envelope.types, integers.data(),
                                       addresses.data(), large.data(), types.data()),
        "MPI_Type_get_contents");

  Arguments arguments{{integers.begin(), integers.end()}, {}};
  std::vector<MPI_Count>& numbers = arguments.numbers;
  numbers.insert(numbers.end(), addresses.begin(), addresses.end());
  // Only an array's constructors have ints before their large counts.
  const int before = envelope.combiner == MPI_COMBINER_SUBARRAY ? 1
                     : envelope.combiner == MPI_COMBINER_DARRAY ? 3
                                                                : 0;
  numbers.insert(numbers.begin() + before, large.begin(), large.end());
  for (std::size_t i = 0; i < types.size(); ++i) {
    MPI_Datatype part = MPI_Datatype::load(MPI_Datatype::at(types.data(), i));
    arguments.parts.push_back(decode(part));
    if (Envelope(part).is_derived()) check(PMPI_Type_free(&part), "MPI_Type_free");
  }
  return arguments;
}

SharedLayout repeated(std::size_t count, std::ptrdiff_t stride, const SharedLayout& part) {
  const auto layout = std::make_shared<Layout>();
  layout->add(0, count, stride, part);
  return layout;
}

/// The indices that an array type takes along one axis: blocks, `period` apart, up to `end`.
struct Axis {
  MPI_Count length;
  MPI_Count first;
  MPI_Count block;
  MPI_Count period;
  MPI_Count end;
};

void add_array(Layout& layout, std::vector<Axis> axes, MPI_Count order, SharedLayout part) {
  if (order == MPI_ORDER_C) std::ranges::reverse(axes);
  std::ptrdiff_t step = part->extent;
  for (const auto& [length, first, block, period, end] : axes) {
    const auto next = std::make_shared<Layout>();
    const MPI_Count whole =
        block == 0 || first + block > end ? 0 : (end - first - block) / period + 1;
    const MPI_Count rest = first + whole * period;
    next->add(first * step, whole, period * step, repeated(block, step, part));
    if (block != 0 && rest < end) next->add(rest * step, end - rest, step, part);
    part = next;
    step *= length;
  }
  layout.add(0, 1, 0, part);
}

void add_subarray(Layout& layout, std::span<const MPI_Count> numbers, const SharedLayout& part) {
  const auto count = static_cast<std::size_t>(numbers[0]);
  std::vector<Axis> axes;
  for (std::size_t i = 1; i <= count; ++i) {
    const MPI_Count block = numbers[count + i];
    const MPI_Count first = numbers[2 * count + i];
    axes.push_back({numbers[i], first, block, block, first + block});
  }
  add_array(layout, axes, numbers.back(), part);
}

void add_distributed_array(Layout& layout, std::span<const MPI_Count> numbers,
                           const SharedLayout& part) {
  MPI_Count ranks = numbers[0];
  MPI_Count rank = numbers[1];
  const auto count = static_cast<std::size_t>(numbers[2]);
  std::vector<Axis> axes;
  for (std::size_t i = 3; i < 3 + count; ++i) {
    const MPI_Count length = numbers[i];
    const MPI_Count distribution = numbers[count + i];
    MPI_Count block = numbers[2 * count + i];
    const MPI_Count sharers = numbers[3 * count + i];
    ranks /= sharers;
    const MPI_Count place = rank / ranks;
    rank %= ranks;
    const MPI_Count fair_share = (length + sharers - 1) / sharers;
    if (distribution == MPI_DISTRIBUTE_NONE) {
      block = fair_share;
    } else if (block == MPI_DISTRIBUTE_DFLT_DARG) {
      block = distribution == MPI_DISTRIBUTE_BLOCK ? fair_share : 1;
    }
    axes.push_back({length, place * block, block, sharers * block, length});
  }
  add_array(layout, axes, numbers.back(), part);
}

/// The constructors that list their blocks.
void add_listed(Layout& layout, int combiner, const Arguments& arguments) {
  const auto& [numbers, parts] = arguments;
  const bool has_one_length =
      combiner == MPI_COMBINER_INDEXED_BLOCK || combiner == MPI_COMBINER_HINDEXED_BLOCK;
  const bool counts_elements =
      combiner == MPI_COMBINER_INDEXED_BLOCK || combiner == MPI_COMBINER_INDEXED;
  const auto count = static_cast<std::size_t>(numbers[0]);
  for (std::size_t i = 0; i < count; ++i) {
    const SharedLayout& part = parts[combiner == MPI_COMBINER_STRUCT ? i : 0];
    const MPI_Count offset = numbers[1 + (has_one_length ? 1 : count) + i];
    layout.add(offset * (counts_elements ? part->extent : 1), numbers[has_one_length ? 1 : 1 + i],
               part->extent, part);
  }
}

void add_derived(Layout& layout, int combiner, const Arguments& arguments) {
  const std::vector<MPI_Count>& numbers = arguments.numbers;
  const SharedLayout& part = arguments.parts[0];
  const auto is = [combiner](std::initializer_list<int> some) {
    return std::ranges::count(some, combiner) != 0;
  };
  if (is({MPI_COMBINER_DUP, MPI_COMBINER_RESIZED})) {
    layout.add(0, 1, 0, part);
  } else if (is({MPI_COMBINER_CONTIGUOUS})) {
    layout.add(0, numbers[0], part->extent, part);
  } else if (is({MPI_COMBINER_VECTOR, MPI_COMBINER_HVECTOR})) {
    layout.add(0, numbers[0], numbers[2] * (is({MPI_COMBINER_VECTOR}) ? part->extent : 1),
               repeated(numbers[1], part->extent, part));
  } else if (is({MPI_COMBINER_INDEXED, MPI_COMBINER_HINDEXED, MPI_COMBINER_INDEXED_BLOCK,
                 MPI_COMBINER_HINDEXED_BLOCK, MPI_COMBINER_STRUCT})) {
    add_listed(layout, combiner, arguments);
  } else if (is({MPI_COMBINER_SUBARRAY})) {
    add_subarray(layout, numbers, part);
  } else if (is({MPI_COMBINER_DARRAY})) {
    add_distributed_array(layout, numbers, part);
  } else {
    throw Failure{MPI_ERR_OTHER, "a datatype has the unknown combiner " + std::to_string(combiner)};
  }
}

/// The only gap that a predefined type may have within it is between a value and its int index.
void add_basic(Layout& layout, MPI_Datatype type) {
  int bytes = 0;
  MPI_Aint low = 0;
  MPI_Aint width = 0;
  check(PMPI_Type_size(type, &bytes), "MPI_Type_size");
  check(PMPI_Type_get_true_extent(type, &low, &width), "MPI_Type_get_true_extent");
  if (bytes <= 0) return;
  const int index_bytes = width > bytes && bytes > 4 ? 4 : 0;
  layout.add_bytes(0, bytes - index_bytes);
  layout.add_bytes(width - index_bytes, index_bytes);
}

SharedLayout decode(MPI_Datatype type) {
  if (const Layout* known = predefined(type).layout) return {SharedLayout(), known};
  const auto layout = std::make_shared<Layout>();
  check(PMPI_Type_get_extent(type, &layout->lower_bound, &layout->extent), "MPI_Type_get_extent");
  if (const Envelope envelope(type); envelope.is_derived()) {
    add_derived(*layout, envelope.combiner, arguments_of(type, envelope));
  } else {
    add_basic(*layout, type);
  }
  return layout;
}

void learn(Numbers numbers, std::initializer_list<MPI_Datatype> types) {
  for (const MPI_Datatype type : types) {
    int bytes = 0;
    // Asking about a type that this MPI was built without is an error. This question has it
    // returned without a change to the world's handler, which MPICH's copies of the world would
    // remember.
    if (type.value() == 0 || PMPI_Pack_size(1, type, process.self, &bytes) != MPI_SUCCESS) continue;
    check(PMPI_Type_size(type, &bytes), "MPI_Type_size");
    if (bytes <= 0) continue;
    // MPICH tells the size of a type that is newer than itself, and aborts at any other question.
    Layout plain;
    plain.extent = bytes;
    plain.add_bytes(0, bytes);
    const bool may_have_gaps =
        numbers == Numbers::real_and_int || type == MPI_SHORT_INT || type == MPI_LONG_INT;
    const auto* layout = new Layout(may_have_gaps ? *decode(type) : plain);
    predefined(type) = {type.value(), static_cast<std::uint8_t>(layout->is_dense() ? bytes : 0),
                        numbers, layout};
  }
}

void learn_predefined_types() {
  learn(Numbers::c_signed, {MPI_CHAR, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG,
                            MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T});
  learn(Numbers::c_unsigned,
        {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
         MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T});
  learn(Numbers::fortran_integer, {MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER, MPI_INTEGER1,
                                   MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8});
  learn(Numbers::byte, {MPI_BYTE});
  learn(Numbers::boolean, {MPI_C_BOOL, MPI_CXX_BOOL});
  learn(Numbers::fortran_logical,
        {MPI_LOGICAL, MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8});
  learn(Numbers::none, {MPI_CHARACTER, MPI_PACKED});
  learn(Numbers::real,
        {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8});
  learn(Numbers::complex,
        {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX,
         MPI_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16});
  learn(Numbers::integer_and_int, {MPI_SHORT_INT, MPI_2INT, MPI_LONG_INT, MPI_2INTEGER});
  learn(Numbers::real_and_int, {MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_DOUBLE_INT});
  learn(Numbers::two_reals, {MPI_2REAL, MPI_2DOUBLE_PRECISION});
}

const SharedLayout* attribute_of(MPI_Datatype type) {
  const SharedLayout* layout = nullptr;
  int is_set = 0;
  check(PMPI_Type_get_attr(type, layout_key, &layout, &is_set), "MPI_Type_get_attr");
  return is_set != 0 ? layout : nullptr;
}

}  // namespace

void start_datatypes() {
  const auto on_delete = [](MPI_Datatype /*type*/, int /*key*/, void* layout, void* /*state*/) {
    ++deletions;
    delete static_cast<SharedLayout*>(layout);
    return MPI_SUCCESS;
  };
  check(PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, on_delete, &layout_key, nullptr),
        "MPI_Type_create_keyval");
  learn_predefined_types();
}

namespace {

const SharedLayout& kept_layout(MPI_Datatype type) {
  // Reading an attribute takes a good part of a short call's time.
  [[gnu::tls_model("initial-exec")]] thread_local struct {
    MPI_Datatype type;
    std::uint64_t deletions;
    const SharedLayout* layout;
  } last{};
  const std::uint64_t seen = deletions.load(std::memory_order_acquire);
  if (last.layout == nullptr || last.type != type || last.deletions != seen) {
    last = {type, seen, attribute_of(type)};
  }
  if (last.layout != nullptr) return *last.layout;
  // A second thread would replace the attribute while a third was reading it.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const SharedLayout* known = attribute_of(type)) return *known;
  auto kept = std::make_unique<SharedLayout>(decode(type));
  check(PMPI_Type_set_attr(type, layout_key, kept.get()), "MPI_Type_set_attr");
  return *kept.release();
}

}  // namespace

std::shared_ptr<const Layout> layout_of(MPI_Datatype type) {
  return predefined(type).layout != nullptr ? decode(type) : kept_layout(type);
}

const Layout& borrow_layout(MPI_Datatype type) {
  const Layout* known = predefined(type).layout;
  return known != nullptr ? *known : *kept_layout(type);
}

}  // namespace stretto::preload
