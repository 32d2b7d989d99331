#include "collectives/arithmetic/kernels.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/arithmetic/kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "collectives/arithmetic/compound.hpp"
#include "collectives/arithmetic/lanes-inl.hpp"
#include "support/bytes.hpp"

HWY_BEFORE_NAMESPACE();
namespace stretto::detail::HWY_NAMESPACE {
namespace {

template <class In, class Out, Op Which>
class Loop {
  using Lane = typename In::Lane;
  using Source = typename In::Stored;
  using Target = typename Out::Stored;
  using Full = hn::ScalableTag<Lane>;
  // Heads and tails run the same code on one lane, so they cannot differ from the body.
  using Single = hn::CappedTag<Lane, 1>;
  using FullTarget = hn::Rebind<Target, Full>;

  // A streaming store writes 16 bytes or more.
  static constexpr bool can_stream = hn::MaxLanes(FullTarget()) * sizeof(Target) >= 16;

  // Operands come from other cores, and conversions between the loads leave few misses in flight.
  static constexpr bool fetches_ahead = sizeof(Source) < sizeof(Lane);
  static constexpr std::size_t line = cache_line / sizeof(Source);
  static constexpr std::size_t ahead = 16 * line;

 public:
  static void run(const void* left, const void* right, const KernelTargets& targets,
                  std::size_t count, double parameter) {
    const Loop loop(left, right, targets, parameter);
    const std::size_t lanes = hn::Lanes(Full());
    std::size_t i = 0;
    if (can_stream && targets.streaming > 0) {
      for (; i < count && !is_aligned(loop.first_ + i); ++i) loop.step(Single(), i);
      i = loop.stream(i, count, targets.streaming > 1);
    }
    for (std::size_t next = i + line; next < std::min(i + ahead, count); next += line)
      loop.fetch(next);
    if constexpr (std::is_same_v<In, Brain> && std::is_same_v<Out, Brain>) {
      i = loop.interleaved(i, count);
    }
    for (; i + 2 * lanes <= count; i += 2 * lanes) {
      if (i + ahead < count) loop.fetch(i + ahead);
      const auto low = loop.result(Full(), i);
      const auto high = loop.result(Full(), i + lanes);
      loop.store(FullTarget(), low, i);
      loop.store(FullTarget(), high, i + lanes);
    }
    if (i + lanes <= count) {
      loop.step(Full(), i);
      i += lanes;
    }
    for (; i < count; ++i) loop.step(Single(), i);
  }

 private:
  HWY_INLINE Loop(const void* left, const void* right, const KernelTargets& targets,
                  double parameter)
      : left_(static_cast<const Source*>(left)),
        right_(static_cast<const Source*>(right)),
        first_(static_cast<Target*>(targets.first)),
        second_(static_cast<Target*>(targets.second)),
        parameter_(std::is_floating_point_v<Lane> ? static_cast<Lane>(parameter) : Lane{}) {}

  static HWY_INLINE bool is_aligned(const Target* target) {
    const std::size_t vector_bytes = hn::Lanes(FullTarget()) * sizeof(Target);
    return reinterpret_cast<std::uintptr_t>(target) % vector_bytes == 0;
  }

  template <class D>
  [[nodiscard]] HWY_INLINE auto result(D d, std::size_t i) const {
    const hn::Rebind<Source, D> stored;
    return Out::encode(
        d, compute<Which>(d, In::decode(d, hn::LoadU(stored, left_ + i)),
                          In::decode(d, hn::LoadU(stored, right_ + i)), hn::Set(d, parameter_)));
  }

  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> value, std::size_t i) const {
    hn::StoreU(value, d, first_ + i);
    if (second_ != nullptr) hn::StoreU(value, d, second_ + i);
  }

  template <class D>
  HWY_INLINE void step(D d, std::size_t i) const {
    store(hn::Rebind<Target, D>(), result(d, i), i);
  }

  HWY_INLINE void fetch([[maybe_unused]] std::size_t i) const {
    if constexpr (fetches_ahead) {
      hwy::Prefetch(left_ + i);
      hwy::Prefetch(right_ + i);
    }
  }

  // A bf16 is half of its float, so the even and the odd ones part and join with no shuffle.
  [[nodiscard]] HWY_INLINE std::size_t interleaved(std::size_t i,
                                                   [[maybe_unused]] std::size_t count) const {
#if HWY_TARGET != HWY_SCALAR
    const Full d;
    const hn::RebindToUnsigned<Full> words;
    const hn::Repartition<Target, Full> halves;
    const auto upper = hn::Set(words, 0xffff0000);
    const auto combine = [&](auto left, auto right) HWY_ATTR {
      return Brain::round(d, compute<Which>(d, hn::BitCast(d, left), hn::BitCast(d, right),
                                            hn::Set(d, parameter_)));
    };
    for (; i + hn::Lanes(halves) <= count; i += hn::Lanes(halves)) {
      if (i + ahead < count) fetch(i + ahead);
      const auto left = hn::BitCast(words, hn::LoadU(halves, left_ + i));
      const auto right = hn::BitCast(words, hn::LoadU(halves, right_ + i));
      const auto even = combine(hn::ShiftLeft<16>(left), hn::ShiftLeft<16>(right));
      const auto odd = combine(hn::And(left, upper), hn::And(right, upper));
      store(halves, hn::BitCast(halves, hn::Or(hn::ShiftRight<16>(even), hn::And(odd, upper))), i);
    }
#endif
    return i;
  }

  [[nodiscard]] HWY_INLINE std::size_t stream(std::size_t i, std::size_t count, bool both) const {
    const FullTarget d;
    both = both && second_ != nullptr && is_aligned(second_ + i);
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
      const auto value = result(Full(), i);
      hn::Stream(value, d, first_ + i);
      if (both) {
        hn::Stream(value, d, second_ + i);
      } else if (second_ != nullptr) {
        hn::StoreU(value, d, second_ + i);
      }
    }
    return i;
  }

  const Source* left_;
  const Source* right_;
  Target* first_;
  Target* second_;
  Lane parameter_;
};

/// `Last` gives the finished result, where that takes more than `Inner`.
template <class Format, Op Lift, Op Inner, Op Last = Inner>
constexpr KernelSet make_set() {
  using Partial = Plain<typename Format::Lane>;
  return {{{{Loop<Format, Format, Last>::run, Loop<Format, Partial, Inner>::run},
            {Loop<Partial, Format, Last>::run, Loop<Partial, Partial, Inner>::run}}},
          {Loop<Format, Format, Lift>::run, Loop<Format, Partial, Lift>::run},
          sizeof(typename Format::Lane)};
}

/// The last step of an average of integers. Vector units do not divide them.
template <class T>
void add_and_divide(const void* left, const void* right, const KernelTargets& targets,
                    std::size_t count, double ranks) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  const auto divisor = static_cast<Wide>(static_cast<int>(ranks));
  for (std::size_t offset = 0; offset < count * sizeof(T); offset += sizeof(T)) {
    std::make_unsigned_t<T> a = 0;
    std::make_unsigned_t<T> b = 0;
    std::memcpy(&a, offset_by(left, offset), sizeof a);
    std::memcpy(&b, offset_by(right, offset), sizeof b);
    const auto mean = static_cast<T>(static_cast<T>(a + b) / divisor);
    std::memcpy(offset_by(targets.first, offset), &mean, sizeof mean);
    if (targets.second != nullptr)
      std::memcpy(offset_by(targets.second, offset), &mean, sizeof mean);
  }
}

using Row = decltype(KernelTable::sets)::value_type;

template <class Format>
constexpr Row float_row() {
  Row row{};
  row[STRETTO_SUM] = row[STRETTO_SCALED_SUM] = make_set<Format, Op::scale, Op::sum>();
  row[STRETTO_WEIGHTED_SUM] = row[STRETTO_WEIGHTED_SUM_AT] = row[STRETTO_SUM];
  row[STRETTO_AVERAGE] = make_set<Format, Op::scale, Op::sum, Op::mean>();
  row[STRETTO_PRODUCT] = make_set<Format, Op::scale, Op::product>();
  row[STRETTO_MIN] = make_set<Format, Op::scale, Op::min>();
  row[STRETTO_MAX] = make_set<Format, Op::scale, Op::max>();
  return row;
}

template <class T>
constexpr Row integer_row() {
  using Bits = Plain<std::make_unsigned_t<T>>;  // unsigned arithmetic wraps
  Row row{};
  row[STRETTO_SUM] = make_set<Bits, Op::left, Op::sum>();
  row[STRETTO_WEIGHTED_SUM] = row[STRETTO_WEIGHTED_SUM_AT] = row[STRETTO_SUM];
  row[STRETTO_AVERAGE] = row[STRETTO_SUM];
  for (auto& by_result : row[STRETTO_AVERAGE].combine) by_result[0] = add_and_divide<T>;
  if constexpr (sizeof(T) == 1) {
    constexpr Kernel multiply = Loop<WidenedByte, WidenedByte, Op::product>::run;
    row[STRETTO_PRODUCT] = row[STRETTO_SUM];
    row[STRETTO_PRODUCT].combine = {{{multiply, multiply}, {multiply, multiply}}};
  } else {
    row[STRETTO_PRODUCT] = make_set<Bits, Op::left, Op::product>();
  }
  row[STRETTO_MIN] = make_set<Plain<T>, Op::left, Op::min>();
  row[STRETTO_MAX] = make_set<Plain<T>, Op::left, Op::max>();
  row[STRETTO_BIT_AND] = make_set<Bits, Op::left, Op::bit_and>();
  row[STRETTO_BIT_OR] = make_set<Bits, Op::left, Op::bit_or>();
  row[STRETTO_BIT_XOR] = make_set<Bits, Op::left, Op::bit_xor>();
  row[STRETTO_LOGICAL_AND] = make_set<Bits, Op::truth, Op::logical_and>();
  row[STRETTO_LOGICAL_OR] = make_set<Bits, Op::truth, Op::logical_or>();
  row[STRETTO_LOGICAL_XOR] = make_set<Bits, Op::truth, Op::logical_xor>();
  return row;
}

constexpr Row bool_row() {
  Row row = integer_row<std::uint8_t>();
  row[STRETTO_SUM] = row[STRETTO_MAX] = row[STRETTO_BIT_OR] = row[STRETTO_LOGICAL_OR];
  row[STRETTO_PRODUCT] = row[STRETTO_MIN] = row[STRETTO_BIT_AND] = row[STRETTO_LOGICAL_AND];
  row[STRETTO_BIT_XOR] = row[STRETTO_LOGICAL_XOR];
  row[STRETTO_AVERAGE] = row[STRETTO_WEIGHTED_SUM] = row[STRETTO_WEIGHTED_SUM_AT] = {};
  return row;
}

constexpr KernelTable table = [] {
  KernelTable all{};
  all.sets[STRETTO_I8] = integer_row<std::int8_t>();
  all.sets[STRETTO_U8] = integer_row<std::uint8_t>();
  all.sets[STRETTO_I16] = integer_row<std::int16_t>();
  all.sets[STRETTO_U16] = integer_row<std::uint16_t>();
  all.sets[STRETTO_I32] = integer_row<std::int32_t>();
  all.sets[STRETTO_U32] = integer_row<std::uint32_t>();
  all.sets[STRETTO_I64] = integer_row<std::int64_t>();
  all.sets[STRETTO_U64] = integer_row<std::uint64_t>();
  all.sets[STRETTO_BOOL] = bool_row();
  all.sets[STRETTO_F8_E4M3] = float_row<E4M3>();
  all.sets[STRETTO_F8_E5M2] = float_row<E5M2>();
  all.sets[STRETTO_F16] = float_row<Half>();
  all.sets[STRETTO_BF16] = float_row<Brain>();
  all.sets[STRETTO_F32] = float_row<Plain<float>>();
  all.sets[STRETTO_F64] = float_row<Plain<double>>();
  add_compound_types(all);
  return all;
}();

const KernelTable* target_table() { return &table; }

}  // namespace
}  // namespace stretto::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stretto::detail {

HWY_EXPORT(target_table);

const KernelTable& best_kernels() { return *HWY_DYNAMIC_DISPATCH(target_table)(); }

void finish_streaming() { hwy::FlushStream(); }

}  // namespace stretto::detail
#endif
