#include "bindings/mpi/operators.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "bindings/mpi/entry.hpp"
#include "bindings/mpi/imports.hpp"
#include "bindings/mpi/process.hpp"
#include "support/any_mpi/libraries.hpp"
#include "support/bytes.hpp"
#include "support/float_mode.hpp"
#include "support/per_thread.hpp"

namespace stretto::preload {

/// Sets `right` to the combination of `left` and `right`, as MPI's functions do.
struct UserOperator : std::function<void(void* left, void* right, MPI_Count, MPI_Datatype)> {
  using function::function;
  bool commutes = false;
};

namespace {

using Function = decltype(stretto_operator::function);

template <class T>
T load(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

/// MPI_MINLOC and MPI_MAXLOC on packed pairs. A NaN wins, as it does in MPI_MIN and MPI_MAX.
template <class Value, class Index, bool Maximum>
void locate(void* left, const void* right, std::size_t count, void* /*context*/) {
  constexpr std::size_t pair_bytes = sizeof(Value) + sizeof(Index);
  const auto beats = [](Value a, Value b) {
    if constexpr (std::is_floating_point_v<Value>) {
      if (std::isunordered(a, b)) return !std::isnan(b);
    }
    return Maximum ? a > b : a < b;
  };
  const detail::DefaultFloatMode mode;
  auto* ours = static_cast<std::byte*>(left);
  const auto* theirs = static_cast<const std::byte*>(right);
  for (std::size_t i = 0; i < count; ++i, ours += pair_bytes, theirs += pair_bytes) {
    const auto a = load<Value>(ours);
    const auto b = load<Value>(theirs);
    if (beats(b, a) ||
        (!beats(a, b) && load<Index>(theirs + sizeof a) < load<Index>(ours + sizeof a))) {
      std::memcpy(ours, theirs, pair_bytes);
    }
  }
}

template <bool Maximum>
Function locator_for(Numbers numbers, std::size_t pair_bytes) {
  const auto has = [&](Numbers sort, std::size_t value_bytes, std::size_t index_bytes = 4) {
    return numbers == sort && pair_bytes == value_bytes + index_bytes;
  };
  if (has(Numbers::integer_and_int, 2)) return locate<std::int16_t, int, Maximum>;
  if (has(Numbers::integer_and_int, 4)) return locate<std::int32_t, int, Maximum>;
  if (has(Numbers::integer_and_int, 8)) return locate<std::int64_t, int, Maximum>;
  if (has(Numbers::real_and_int, 4)) return locate<float, int, Maximum>;
  if (has(Numbers::real_and_int, 8)) return locate<double, int, Maximum>;
  if (has(Numbers::real_and_int, sizeof(long double))) return locate<long double, int, Maximum>;
  if (has(Numbers::two_reals, 4)) return locate<float, float, Maximum>;
  if (has(Numbers::two_reals, 8, 8)) return locate<double, double, Maximum>;
  return nullptr;
}

template <class Real>
void multiply_complex(void* left, const void* right, std::size_t count, void* /*context*/) {
  using Complex = std::array<Real, 2>;
  const detail::DefaultFloatMode mode;
  for (std::size_t offset = 0; offset < count * sizeof(Complex); offset += sizeof(Complex)) {
    const auto [a, b] = load<Complex>(detail::offset_by(left, offset));
    const auto [c, d] = load<Complex>(detail::offset_by(right, offset));
    const Complex product{a * c - b * d, a * d + b * c};
    std::memcpy(detail::offset_by(left, offset), &product, sizeof product);
  }
}

/// For the predefined reductions that Stretto lacks. Null for any other.
Function function_for(const Predefined& type, MPI_Op op) {
  if (type.layout == nullptr) return nullptr;
  if (op == MPI_MAXLOC) return locator_for<true>(type.numbers, type.layout->bytes);
  if (op == MPI_MINLOC) return locator_for<false>(type.numbers, type.layout->bytes);
  if (op != MPI_PROD || type.numbers != Numbers::complex || type.dense_bytes > 16) return nullptr;
  return type.dense_bytes == 8 ? multiply_complex<float> : multiply_complex<double>;
}

/// Lays packed elements out as their type says, in aligned memory, and returns their origin.
std::byte* lay_out(const Layout& layout, const std::byte* packed, std::size_t count,
                   detail::Scratch& scratch) {
  // A function may well copy whole structs, with their padding.
  Bounds element = layout.bounds;
  element.include({layout.lower_bound, layout.lower_bound + layout.extent});
  const Bounds all = element.repeated(0, count, layout.extent);
  const std::ptrdiff_t low = all.low & -static_cast<std::ptrdiff_t>(detail::cache_line);
  std::byte* origin = displaced(scratch.reserve(all.high - low), -low);
  unpack(layout, origin, 0, count * layout.bytes, packed);
  return origin;
}

void apply_users_function(void* left, const void* right, std::size_t units, void* context) {
  const auto& reduction = *static_cast<const Reduction*>(context);
  const Layout& layout = *reduction.layout;
  auto& scratch = detail::per_thread<std::array<detail::Scratch, 2>, Reduction>();
  const bool commutes = reduction.user->commutes;
  const auto alignment = std::min<std::uintptr_t>(layout.extent & -layout.extent, 16);
  const auto origin_of = [&](const std::byte* packed) -> std::byte* {
    std::byte* origin = displaced(packed, -layout.bounds.low);
    const bool is_usable =
        layout.is_dense() && (std::bit_cast<std::uintptr_t>(origin) & (alignment - 1)) == 0;
    return is_usable ? origin : nullptr;
  };
  // Longer copies take an instruction that is slow on lines which another core has written.
  const std::size_t most = std::max<std::size_t>(2000 / reduction.unit, 1);
  for (std::size_t done = 0; done < units; done += most) {
    const std::size_t bytes = std::min(most, units - done) * reduction.unit;
    const std::size_t count = bytes / layout.bytes;
    std::byte* ours = detail::offset_by(left, done * reduction.unit);
    const std::byte* theirs = detail::offset_by(right, done * reduction.unit);
    // MPI's functions write to their second operand, and Stretto's to their first.
    const std::byte* first = commutes ? theirs : ours;
    std::byte* read = origin_of(first);
    if (read == nullptr) read = lay_out(layout, first, count, scratch[0]);
    std::byte* written = commutes ? origin_of(ours) : nullptr;
    const bool is_copy = written == nullptr;
    if (is_copy) written = lay_out(layout, commutes ? ours : theirs, count, scratch[1]);
    (*reduction.user)(read, written, static_cast<MPI_Count>(count), reduction.datatype);
    if (is_copy) pack(layout, written, 0, bytes, ours);
  }
}

class UserOperators {
 public:
  static UserOperators& all() {
    static auto* const only = new UserOperators;
    return *only;
  }

  std::shared_ptr<const UserOperator> find(MPI_Op op) {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(op.value());
    return found != known_.end() ? found->second : nullptr;
  }

  /// Follows the host's constructor, which has returned `result`.
  int add(int result, const MPI_Op* op, int commutes, UserOperator function) {
    function.commutes = commutes != 0;
    if (result != MPI_SUCCESS || !process.is_serving) return result;
    const std::scoped_lock lock(mutex_);
    known_[MPI_Op::load(op).value()] = std::make_shared<const UserOperator>(std::move(function));
    return result;
  }

  void remove(MPI_Op op) {
    decltype(known_)::node_type removed;  // destroyed without the lock
    const std::scoped_lock lock(mutex_);
    removed = known_.extract(op.value());
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uintptr_t, std::shared_ptr<const UserOperator>> known_;
};

/// An MPI's C++ and Java bindings go on to tell it, privately, another way to call the function.
bool is_called_privately(std::string_view creator) {
  const std::string_view name = creator.substr(creator.rfind('/') + 1);
  return name.starts_with("libmpi") &&
         (name.find("cxx") != name.npos || name.find("java") != name.npos);
}

template <class Count>
using MpiFunction = void(void* left, void* right, Count* count, void* type);

template <class Count>
int note_operator(int result, MpiFunction<Count>* function, int commutes, const MPI_Op* op,
                  const void* creator) {
  const std::string file = file_of(creator);
  if (is_called_privately(file)) return result;
  const bool is_fortran = is_fortran_binding(file);
  return UserOperators::all().add(
      result, op, commutes, [=](void* left, void* right, MPI_Count count, MPI_Datatype type) {
        auto length = static_cast<Count>(count);
        int fortran_type = is_fortran ? MPI_Type_c2f(type) : 0;
        function(left, right, &length, is_fortran ? static_cast<void*>(&fortran_type) : &type);
      });
}

template <class Integer, bool Maximum, std::size_t VectorBytes>
[[gnu::always_inline]] inline void keep_in_vectors(void* left, const void* right,
                                                   std::size_t bytes) {
  using Vector [[gnu::vector_size(VectorBytes)]] = Integer;
  std::size_t done = 0;
  const auto combine = [&]<class Values>() __attribute__((always_inline)) {
    for (Values a, b; done + sizeof a <= bytes; done += sizeof a) {
      std::memcpy(&a, detail::offset_by(left, done), sizeof a);
      std::memcpy(&b, detail::offset_by(right, done), sizeof b);
      a = (Maximum ? a > b : a < b) ? a : b;
      std::memcpy(detail::offset_by(left, done), &a, sizeof a);
    }
  };
  combine.template operator()<Vector>();
  combine.template operator()<Integer>();
}

#ifdef __x86_64__
template <class Integer, bool Maximum>
[[gnu::target("avx2")]] void keep_with_avx2(void* left, const void* right, std::size_t bytes) {
  keep_in_vectors<Integer, Maximum, 32>(left, right, bytes);
}
#endif

template <class Integer, bool Maximum>
void keep_extremes(void* left, const void* right, std::size_t count, void* /*context*/) {
  const std::size_t bytes = count * sizeof(Integer);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return keep_with_avx2<Integer, Maximum>(left, right, bytes);
#endif
  keep_in_vectors<Integer, Maximum, 16>(left, right, bytes);
}

template <class... Integer>
constexpr std::array<std::array<stretto_operator, 2>, sizeof...(Integer)> orders_of{
    std::array{stretto_operator{STRETTO_MIN, 1, keep_extremes<Integer, false>, nullptr},
               stretto_operator{STRETTO_MAX, 1, keep_extremes<Integer, true>, nullptr}}...};

}  // namespace

const stretto_operator& integer_order(stretto_op op, unsigned bytes, bool is_signed) {
  const auto& orders = is_signed
                           ? orders_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t>
                           : orders_of<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;
  return orders[std::countr_zero(bytes)][op == STRETTO_MAX ? 1 : 0];
}

bool Reduction::choose(MPI_Op handle, MPI_Datatype of, std::size_t bytes, bool is_one_block) {
  const Predefined& known = predefined(of);
  if (const Builtin builtin = builtin_for(known, handle); builtin.op != STRETTO_NO_OP) {
    type = builtin.datatype();
    unit = builtin.bytes;
    op = builtin.operation();
    return true;
  }
  layout = layout_of(of);
  unit = layout->bytes;
  const stretto_op code = handle == MPI_MINLOC   ? STRETTO_MIN
                          : handle == MPI_MAXLOC ? STRETTO_MAX
                                                 : STRETTO_USER_OP;
  op = {code, 1, function_for(known, handle), this};
  if (op.function == nullptr) {
    user = UserOperators::all().find(handle);
    if (user == nullptr) return false;
    op.function = apply_users_function;
    datatype = of;
    // MPIs do not cut up a short vector, and some programs' functions count on that.
    if (is_one_block && bytes <= 2 * detail::kib) unit = bytes;
  }
  type = STRETTO_BYTES(unit);
  return unit <= UINT32_MAX;
}

ENTRY(MPI_Op_create, (MpiFunction<int> * function, int commutes, MPI_Op* op)) {
  return note_operator(NEXT(MPI_Op_create)(function, commutes, op), function, commutes, op,
                       __builtin_return_address(0));
}

ENTRY(MPI_Op_create_c, (MpiFunction<MPI_Count> * function, int commutes, MPI_Op* op)) {
  return note_operator(NEXT(MPI_Op_create_c)(function, commutes, op), function, commutes, op,
                       __builtin_return_address(0));
}

// MPICH 5's own bindings use this. Its state must last while either library may call the function.
ENTRY(MPIX_Op_create_x, (void (*function)(void*, void*, MPI_Count, MPI_Datatype, void*),
                         void (*destroy)(void*), int commutes, void* state, MPI_Op* op)) {
  const auto next = NEXT(MPIX_Op_create_x);
  if (!process.is_serving || function == nullptr)
    return next(function, destroy, commutes, state, op);
  const auto owner = std::make_shared<std::shared_ptr<void>>();
  auto bound = std::make_unique<UserOperator>(
      [function, state, owner](void* left, void* right, MPI_Count count, MPI_Datatype type) {
        function(left, right, count, type, state);
      });
  const int result =
      next([](void* left, void* right, MPI_Count count, MPI_Datatype type,
              void* self) { (*static_cast<UserOperator*>(self))(left, right, count, type); },
           [](void* self) { delete static_cast<UserOperator*>(self); }, commutes, bound.get(), op);
  if (result != MPI_SUCCESS) return result;
  if (destroy != nullptr) owner->reset(state, destroy);
  return UserOperators::all().add(result, op, commutes, *bound.release());
}

ENTRY(MPI_Op_free, (MPI_Op * op)) {
  if (process.is_serving && op != nullptr) UserOperators::all().remove(MPI_Op::load(op));
  return NEXT(MPI_Op_free)(op);
}

}  // namespace stretto::preload
