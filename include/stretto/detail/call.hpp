// Erases the types of a call. Not part of the API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "stretto/operators.hpp"
#include "stretto/types.hpp"

namespace stretto {
class ExactAccumulator;
}

namespace stretto::detail {

template <class Range>
using Pointee = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;
template <class Range>
using Element = std::remove_cv_t<Pointee<Range>>;

template <class Range>
concept Input = requires(Range& range) {
  std::data(range);
  std::size(range);
} && std::is_trivially_copyable_v<Element<Range>>;

template <class Range>
concept Output = Input<Range> && !std::is_const_v<Pointee<Range>>;

template <class Range, class In>
concept OutputFor = Output<Range> && std::is_same_v<Element<Range>, Element<In>>;

template <class T>
constexpr stretto_type type_code() {
  if constexpr (std::is_same_v<T, bool>) return STRETTO_BOOL;
  if constexpr (std::is_same_v<T, f8_e4m3>) return STRETTO_F8_E4M3;
  if constexpr (std::is_same_v<T, f8_e5m2>) return STRETTO_F8_E5M2;
  if constexpr (std::is_same_v<T, f16>) return STRETTO_F16;
  if constexpr (std::is_same_v<T, bf16>) return STRETTO_BF16;
  if constexpr (std::is_same_v<T, float>) return STRETTO_F32;
  if constexpr (std::is_same_v<T, double>) return STRETTO_F64;
  if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::byte>) {
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? STRETTO_I8 : STRETTO_U8;
    if (sizeof(T) == 2) return is_signed ? STRETTO_I16 : STRETTO_U16;
    if (sizeof(T) == 4) return is_signed ? STRETTO_I32 : STRETTO_U32;
    if (sizeof(T) == 8) return is_signed ? STRETTO_I64 : STRETTO_U64;
  }
  return STRETTO_OPAQUE;
}

/// std::complex<Part> or one like it, known without the cost of including <complex>.
template <class T, class Part>
concept ComplexOf = std::is_same_v<typename T::value_type, Part> && sizeof(T) == 2 * sizeof(Part) &&
                    requires(const T& number) {
                      number.real();
                      number.imag();
                    };

template <class T>
inline constexpr stretto_type code_of_placed = STRETTO_OPAQUE;
template <class T>
inline constexpr stretto_type code_of_placed<WithPlace<T>> = type_code<T>();

/// The code under a built-in operator. Anywhere else a compound type is only bytes.
template <class T>
constexpr stretto_type operand_code() {
  if constexpr (std::is_same_v<T, ExactAccumulator>) return STRETTO_EXACT_ACCUMULATOR;
  if constexpr (ComplexOf<T, float>) return STRETTO_COMPLEX_F32;
  if constexpr (ComplexOf<T, double>) return STRETTO_COMPLEX_F64;
  if constexpr (code_of_placed<T> == STRETTO_I32) return STRETTO_I32_WITH_PLACE;
  if constexpr (code_of_placed<T> == STRETTO_I64) return STRETTO_I64_WITH_PLACE;
  if constexpr (code_of_placed<T> == STRETTO_F32) return STRETTO_F32_WITH_PLACE;
  if constexpr (code_of_placed<T> == STRETTO_F64) return STRETTO_F64_WITH_PLACE;
  return type_code<T>();
}

/// One element, as opposed to a range of them or a pointer to some.
template <class T>
concept Value = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !requires(T& range) {
  std::data(range);
} && !requires(T& range) { std::begin(range); };

template <class Op, class Range>
concept OperatorFor =
    (std::is_same_v<Op, Operator> && operand_code<Element<Range>>() != STRETTO_OPAQUE) ||
    std::is_invocable_v<const Op&, Element<Range>&, const Element<Range>&>;

/// A user's operator. `result` may be `left` or `right`.
struct UserFunction {
  void (*apply)(const void* function, const void* left, const void* right, void* result,
                std::size_t count);
  /// Copies the function for a call that outlives it.
  std::shared_ptr<const void> (*clone)(const void* function);
};

template <class T, class Function>
void apply_function(const void* function, const void* left, const void* right, void* result,
                    std::size_t count) {
  // Copied in and out, because the library's copies of elements need not be aligned as T asks.
  alignas(T) std::byte first_bytes[sizeof(T)];
  alignas(T) std::byte second_bytes[sizeof(T)];
  const auto& combine = *static_cast<const Function*>(function);
  for (std::size_t offset = 0; offset < count * sizeof(T); offset += sizeof(T)) {
    std::memcpy(first_bytes, static_cast<const std::byte*>(left) + offset, sizeof(T));
    std::memcpy(second_bytes, static_cast<const std::byte*>(right) + offset, sizeof(T));
    T& first = *std::launder(reinterpret_cast<T*>(first_bytes));
    const T& second = *std::launder(reinterpret_cast<const T*>(second_bytes));
    if constexpr (std::is_void_v<std::invoke_result_t<const Function&, T&, const T&>>) {
      std::invoke(combine, first, second);
      std::memcpy(static_cast<std::byte*>(result) + offset, first_bytes, sizeof(T));
    } else {
      const auto combined = static_cast<T>(std::invoke(combine, first, second));
      std::memcpy(static_cast<std::byte*>(result) + offset, &combined, sizeof(T));
    }
  }
}

template <class Function>
std::shared_ptr<const void> clone_function(const void* function) {
  const auto& original = *static_cast<const Function*>(function);
  if constexpr (std::is_empty_v<Function>) {
    static const Function stateless(original);
    return {std::shared_ptr<void>(), &stateless};
  } else {
    return std::make_shared<const Function>(original);
  }
}

template <class T, class Function>
inline constexpr UserFunction user_function{apply_function<T, Function>, clone_function<Function>};

struct Combiner {
  Operator builtin = {};
  const UserFunction* user = nullptr;
  const void* function = nullptr;
};

template <class T, class Op>
Combiner combiner(const Op& op) {
  if constexpr (std::is_same_v<Op, Operator>) {
    return {op};
  } else {
    return {{STRETTO_USER_OP}, &user_function<T, Op>, std::addressof(op)};
  }
}

/// The calls that are not collective. Programs are compiled with these numbers, so they never
/// change, and no stretto_kind may take one.
enum class Verb : std::uint8_t {
  send = 16,
  recv = 17,
  send_recv = 18,
  copy = 19,
  combine = 20,
  stream_put = 21,
  pull = 22,
  probe = 23,
};

/// What few calls need, kept apart so that the common ones stay small.
struct Extras {
  Blocks input_blocks = {};
  Blocks output_blocks = {};
  const void* right = nullptr;  // the second operand of a combine
  std::size_t right_count = 0;
  int source = any_source;
  int source_tag = any_tag;
  int input_stream = -1;
  int output_stream = -1;
};

struct Call {
  std::uint8_t kind = STRETTO_BARRIER;  // stretto_kind or Verb
  std::uint8_t type = STRETTO_U8;
  std::uint8_t wire = STRETTO_U8;
  bool may_use_gpu = false;
  std::uint32_t element_bytes = 1;
  int peer = 0;  // the root, or the destination
  int tag = 0;
  const void* input = nullptr;
  std::size_t input_count = 0;
  void* output = nullptr;
  std::size_t output_count = 0;
  Combiner op = {};
  const Extras* extras = nullptr;
  void* stream = nullptr;
};

template <class Range>
concept OnDevice = std::remove_cvref_t<Range>::is_on_device;

template <class Kind, class In, class Out>
Call make_call(Kind kind, const In& in, Out& out, int peer = 0, int tag = 0, Combiner op = {}) {
  using T = Element<Out>;
  static_assert(std::in_range<std::uint32_t>(sizeof(T)), "an element may take at most 4 GiB");
  return {static_cast<std::uint8_t>(kind),
          type_code<T>(),
          type_code<T>(),
          OnDevice<In> || OnDevice<Out>,
          sizeof(T),
          peer,
          tag,
          std::data(in),
          static_cast<std::size_t>(std::size(in)),
          std::data(out),
          static_cast<std::size_t>(std::size(out)),
          op,
          nullptr,
          nullptr};
}

template <class Kind, class In, class Out, class Op>
Call make_reduction(Kind kind, const In& in, Out& out, const Op& op, int root = 0) {
  using T = Element<Out>;
  Call call = make_call(kind, in, out, root, 0, combiner<T>(op));
  if constexpr (std::is_same_v<Op, Operator>) call.type = call.wire = operand_code<T>();
  return call;
}

}  // namespace stretto::detail
