#pragma once

#include <string_view>
#include <type_traits>
#include <utility>

#include "workloads/wavefront/isa/half.hpp"
#include "workloads/wavefront/isa/opcode.hpp"

// A vector instruction is a signature and a function of one lane. The signature gives the operands'
// types to the decoder, and tells the loop over the lanes how to read and write them.
namespace wavefront {

/// Computed as f64.
struct f16;
/// A floating-point operand's bits.
template <class T>
struct Raw;
/// Not an operand: the lane's number.
struct LaneIndex;

/// A result with a carry.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_same_v<T, f16>) return Type::f16;
  if constexpr (std::is_same_v<T, f32>) return Type::f32;
  if constexpr (std::is_same_v<T, f64>) return Type::f64;
  if constexpr (std::is_same_v<T, i64>) return Type::i64;
  if constexpr (std::is_same_v<T, u64>) return Type::b64;
  return std::is_same_v<T, u16> || std::is_same_v<T, i16> ? Type::b16 : Type::b32;
}

template <class T>
struct Lane {
  using Bits =
      std::conditional_t<sizeof(T) == 8, u64, std::conditional_t<sizeof(T) == 4, u32, u16>>;
  static constexpr Type type = type_of<T>();

  static T load(const LaneInputs& in, std::size_t source, u32 lane) {
    Bits bits = (*in.low[source])[lane];
    if constexpr (sizeof(T) == 8) bits = join(bits, (*in.high[source])[lane]);
    return std::bit_cast<T>(bits);
  }

  static void store(LaneResults& out, u32 lane, T value) {
    const auto bits = std::bit_cast<Bits>(value);
    out.low[lane] = static_cast<u32>(bits);
    if constexpr (sizeof(T) == 8) out.high[lane] = bits >> 32;
  }
};

template <>
struct Lane<f16> {
  using Bits = u16;
  static constexpr Type type = Type::f16;

  [[gnu::noinline]] static f64 load(const LaneInputs& in, std::size_t source, u32 lane) {
    return from_half((*in.low[source])[lane]);
  }
  [[gnu::noinline]] static void store(LaneResults& out, u32 lane, f64 value) {
    out.low[lane] = to_half(value);
  }
};

template <class T>
struct Lane<Raw<T>> : Lane<typename Lane<T>::Bits> {
  static constexpr Type type = type_of<T>();
};

template <>
struct Lane<bool> {
  static constexpr Type type = Type::mask;

  static bool load(const LaneInputs& in, std::size_t source, u32 lane) {
    return (*in.low[source])[lane] != 0;
  }
  static void store(LaneResults& out, u32 lane, bool value) { out.flags[lane] = value; }
};

template <>
struct Lane<LaneIndex> {
  static constexpr Type type = Type::none;

  static u32 load(const LaneInputs& /*in*/, std::size_t /*source*/, u32 lane) { return lane; }
};

template <class T>
struct Lane<Flagged<T>> {
  static constexpr Type type = type_of<T>();

  static void store(LaneResults& out, u32 lane, Flagged<T> result) {
    Lane<T>::store(out, lane, result.value);
    out.flags[lane] = result.flag;
  }
};

template <class T>
inline constexpr bool has_flag = std::is_same_v<T, bool>;
template <class T>
inline constexpr bool has_flag<Flagged<T>> = true;

template <class Signature>
struct VectorShape;

template <class Result, class... Sources>
struct VectorShape<Result(Sources...)> {
  static constexpr Type result = std::is_same_v<Result, bool> ? Type::none : Lane<Result>::type;
  static constexpr std::array<Type, max_sources> sources = {Lane<Sources>::type...};
  static constexpr u16 traits = has_flag<Result> ? writes_mask : 0;

  template <class Function, std::size_t... index>
  static void loop(const LaneInputs& inputs, LaneResults& __restrict out) {
    const LaneInputs in = inputs;
    for (u32 lane = 0; lane < lane_count; ++lane) {
      Lane<Result>::store(out, lane, Function()(Lane<Sources>::load(in, index, lane)...));
    }
  }
};

template <class Signature>
inline constexpr std::size_t source_count = 0;
template <class Result, class... Sources>
inline constexpr std::size_t source_count<Result(Sources...)> = sizeof...(Sources);

template <class Signature, class Function>
constexpr LaneFunction over_lanes(Function /*function*/) {
  return []<std::size_t... index>(std::index_sequence<index...>) -> LaneFunction {
    return VectorShape<Signature>::template loop<Function, index...>;
  }(std::make_index_sequence<source_count<Signature>>());
}

class VectorRows {
 public:
  /// `suffix` ends every name.
  explicit VectorRows(OpcodeTable& table, std::string_view suffix = "")
      : table_(table), suffix_(suffix) {}

  template <class Signature, class Function>
  Opcode& add(u32 number, std::string_view name, Function function, u16 traits = 0) const {
    using Shape = VectorShape<Signature>;
    return append(number, name, Shape::result, Shape::sources, over_lanes<Signature>(function),
                  Shape::traits | traits);
  }

  /// Adds v_cmp_NAME, and `distance` further on v_cmpx_NAME, which also writes EXEC.
  template <class Signature, class Function>
  void compare(u32 number, std::string_view name, Function function, u32 distance = 16,
               u16 traits = 0) const {
    add<Signature>(number, name, function, traits).name.insert(2, "cmp_");
    add<Signature>(number + distance, name, function, traits | writes_exec).name.insert(2, "cmpx_");
  }

 private:
  [[gnu::noinline]] Opcode& append(u32 number, std::string_view name, Type result,
                                   std::array<Type, max_sources> sources, LaneFunction function,
                                   u16 traits) const {
    return table_.emplace_back(Opcode{.format = Format::vop,
                                      .number = static_cast<u16>(number),
                                      .name = std::string("v_").append(name).append(suffix_),
                                      .unit = Unit::vector_alu,
                                      .traits = traits,
                                      .result = result,
                                      .sources = sources,
                                      .lanes = function});
  }

  OpcodeTable& table_;
  std::string_view suffix_;
};

}  // namespace wavefront
