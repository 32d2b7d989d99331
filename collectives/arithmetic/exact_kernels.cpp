// Sums long arrays exactly, a block at a time, with vector additions.
//
// Adding a term to a much larger *anchor* rounds it to a multiple of the anchor's last place. That
// multiple is the term's *slice*, and what the term has left is exactly a double again. A block's
// slices add up with no rounding, and if its exponents lie within about 30 of each other, so does
// what they leave. So most blocks take one pass, with an anchor that is guessed from the block
// before. A block of wider range is peeled, slice by slice.
//
// A product is first split into its rounded value and the error of that, which are both doubles.
// A block with terms near the ends of the range, or not finite, goes through integer code.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "collectives/arithmetic/exact_sum.hpp"
#include "support/float_mode.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/arithmetic/exact_kernels.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stretto::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;
using Words = hn::RebindToUnsigned<Doubles>;
#if HWY_TARGET == HWY_SCALAR
using Halves = Words;
#else
using Halves = hn::Repartition<std::uint32_t, Doubles>;  // few targets have a maximum of 64 bits
#endif
using Vector = hn::Vec<Doubles>;

constexpr int block_bits = 10;
constexpr std::size_t block_terms = std::size_t{1} << block_bits;

// Exponents are as a double stores them: 0 for subnormals, and 2047 for infinities and NaNs.
constexpr int fraction_bits = 52;
constexpr int largest_exponent = 2046;
/// The error of a smaller product may underflow.
constexpr int least_product_exponent = 55;

constexpr int exponent_in(std::uint64_t magnitude) {
  return static_cast<int>(magnitude >> fraction_bits);
}

// The extremes of magnitudes are found in halves of words, which keeps their exponents right.

HWY_INLINE hn::Vec<Halves> magnitudes(Vector terms) {
  return hn::BitCast(Halves(), hn::Abs(terms));
}

/// 0 only if all are.
HWY_INLINE std::uint64_t largest_of(hn::Vec<Halves> maxima) {
  return hn::GetLane(hn::MaxOfLanes(Words(), hn::BitCast(Words(), maxima)));
}

HWY_INLINE std::uint64_t smallest_of(hn::Vec<Halves> minima) {
  return hn::GetLane(hn::MinOfLanes(Words(), hn::BitCast(Words(), minima)));
}

constexpr std::uint64_t bits_of_anchor(int exponent) {
  return (2 * static_cast<std::uint64_t>(exponent) + 1) << (fraction_bits - 1);
}

HWY_INLINE Vector anchor_with(int exponent) {
  return hn::BitCast(Doubles(), hn::Set(Words(), bits_of_anchor(exponent)));
}

/// Moves two slices of 51 bits from each term into the sum, until nothing is left. No term has a
/// larger exponent than `top`. The slices are summed as the integers in the anchors' low bits.
HWY_NOINLINE void peel(ExactSum& sum, const double* terms, std::size_t count, int top) {
  HWY_ALIGN double rest[block_terms];
  while (true) {
    const std::array exponents{top + 2, std::max(top + 2 - fraction_bits, 1)};
    auto upper = hn::Zero(Words());
    auto lower = hn::Zero(Words());
    const auto take = [](Vector whole, int exponent, hn::Vec<Words>& slices) HWY_ATTR {
      const Vector anchored = hn::Add(whole, anchor_with(exponent));
      slices = hn::Add(slices, hn::BitCast(Words(), anchored));
      return hn::Sub(whole, hn::Sub(anchored, anchor_with(exponent)));
    };
    auto maxima = hn::Zero(Halves());
    for (std::size_t i = 0; i < count; i += hn::Lanes(Doubles())) {
      const Vector left =
          take(take(hn::LoadU(Doubles(), terms + i), exponents[0], upper), exponents[1], lower);
      hn::Store(left, Doubles(), rest + i);
      maxima = hn::Max(maxima, magnitudes(left));
    }
    const std::uint64_t largest = largest_of(maxima);
    const auto add = [&](hn::Vec<Words> slices, int exponent) HWY_ATTR {
      const auto anchors = hn::Set(Words(), count / hn::Lanes(Words()) * bits_of_anchor(exponent));
      const std::uint64_t total = hn::GetLane(hn::SumOfLanes(Words(), hn::Sub(slices, anchors)));
      sum.add(static_cast<std::int64_t>(total), exponent - 1 + position_of_smallest_double);
    };
    add(upper, exponents[0]);
    add(lower, exponents[1]);
    if (largest == 0) return;
    terms = rest;
    top = exponent_in(largest);
  }
}

HWY_INLINE Vector load(const double* terms) { return hn::LoadU(Doubles(), terms); }
HWY_INLINE Vector load(const float* terms) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), terms));
}

/// x * y - product, where that is a double.
HWY_INLINE Vector error_of(Vector product, Vector x, Vector y) {
#if HWY_NATIVE_FMA
  return hn::MulSub(x, y, product);
#else
  // Dekker's method: the factors' halves have exact products. If it overflows, so does the result.
  const auto upper_half = [](Vector factor) HWY_ATTR {
    const Vector scaled = hn::Mul(factor, hn::Set(Doubles(), 0x1p27 + 1));
    return hn::Sub(scaled, hn::Sub(scaled, factor));
  };
  const Vector x_high = upper_half(x);
  const Vector y_high = upper_half(y);
  const Vector x_low = hn::Sub(x, x_high);
  const Vector y_low = hn::Sub(y, y_high);
  Vector error = hn::Sub(hn::Mul(x_high, y_high), product);
  error = hn::Add(error, hn::Mul(x_high, y_low));
  error = hn::Add(error, hn::Mul(x_low, y_high));
  return hn::Add(error, hn::Mul(x_low, y_low));
#endif
}

/// What one pass over a block finds, given a guess at its largest exponent.
struct Pass {
  /// The terms' slices and what those leave, and the same of their errors.
  std::array<double, 4> parts;
  /// Of the terms other than zero.
  int top;
  int bottom;
  bool is_zero;

  /// With this anchor, a whole block of slices cannot change its exponent.
  static constexpr int anchor_for(int guess) { return guess + block_bits + 2; }

  /// Whether the parts are the exact sum. What the slices leave must add up within 53 bits.
  [[nodiscard]] bool is_exact_with(int guess) const {
    return top <= guess && bottom >= anchor_for(guess) - fraction_bits + block_bits - 1 &&
           anchor_for(guess) <= largest_exponent - 1;
  }
};

template <class T, bool AreProducts>
class TermsInMemory {
  /// A product of floats is a double.
  static constexpr bool have_errors = AreProducts && std::is_same_v<T, double>;

 public:
  static HWY_NOINLINE void add(ExactSum& sum, const void* x, const void* y, std::size_t count) {
    const TermsInMemory all(static_cast<const T*>(x), static_cast<const T*>(y));
    const std::size_t lanes = hn::Lanes(Doubles());
    const std::size_t in_vectors = count - count % lanes;
    int top = in_vectors != 0 ? exponent_in(largest_of(magnitudes(all.values(0)))) : 0;
    for (std::size_t first = 0; first < in_vectors; first += block_terms) {
      const std::size_t end = std::min(first + block_terms, in_vectors);
      top = all.add_block(sum, first, end, top, std::min(block_terms, count - end));
    }
    for (std::size_t i = in_vectors; i < count; ++i) all.add_one(sum, i);
  }

 private:
  HWY_INLINE TermsInMemory(const T* x, const T* y) : x_(x), y_(y) {}

  [[nodiscard]] HWY_INLINE Vector values(std::size_t i) const {
    if constexpr (AreProducts) return hn::Mul(load(x_ + i), load(y_ + i));
    return load(x_ + i);
  }

  [[nodiscard]] HWY_INLINE Vector errors(std::size_t i) const {
    return error_of(values(i), load(x_ + i), load(y_ + i));
  }

  void add_one(ExactSum& sum, std::size_t i) const {
    const auto read = [i](const T* terms) {
      T term;
      std::memcpy(&term, terms + i, sizeof term);
      return static_cast<double>(term);
    };
    if constexpr (AreProducts) return add_product(sum, read(x_), read(y_));
    add_term(sum, read(x_));
  }

  /// Takes the largest exponent of the terms before, and returns the one to give the next block.
  HWY_INLINE int add_block(ExactSum& sum, std::size_t first, std::size_t end, int last_top,
                           std::size_t ahead) const {
    constexpr int headroom = 4;
    const int guess = last_top + headroom;
    Pass pass = make_pass(first, end, guess, ahead);
    const bool needs_integers = Pass::anchor_for(pass.top) >= largest_exponent ||
                                (have_errors && (pass.bottom < least_product_exponent ||
                                                 (!HWY_NATIVE_FMA && std::isnan(pass.parts[2]))));
    if (needs_integers) {
      for (std::size_t i = first; i < end; ++i) add_one(sum, i);
      return last_top;
    }
    if (pass.is_zero) {
      for (std::size_t i = first; i < end && (sum.flags & has_ordinary_term) == 0; ++i)
        add_one(sum, i);  // for their signs
      return last_top;
    }
    sum.note(has_ordinary_term);
    if (pass.is_exact_with(guess) || pass.is_exact_with(pass.top)) {
      if (!pass.is_exact_with(guess)) pass = make_pass(first, end, pass.top, 0);
      for (int part = 0; part < (have_errors ? 4 : 2); ++part) add_term(sum, pass.parts[part]);
    } else {
      peel_block(sum, first, end, pass.top);
    }
    return pass.top;
  }

  /// It also fetches the terms that lie `ahead`.
  [[nodiscard]] HWY_NOINLINE Pass make_pass(std::size_t first, std::size_t end, int guess,
                                            std::size_t ahead) const {
    const int exponent = std::min(Pass::anchor_for(guess), largest_exponent);
    const Vector anchor = anchor_with(exponent);
    const Vector error_anchor = anchor_with(std::max(exponent - fraction_bits - 1, 1));
    const Vector zero = hn::Zero(Doubles());
    Vector slices = anchor;
    Vector error_slices = error_anchor;
    Vector rest = zero;
    Vector error_rest = zero;
    const auto take = [](Vector whole, Vector& anchored, Vector& left) HWY_ATTR {
      const Vector next = hn::Add(anchored, whole);
      left = hn::Add(left, hn::Sub(whole, hn::Sub(next, anchored)));
      anchored = next;
    };
    const auto all_ones = hn::Set(Words(), ~std::uint64_t{0});
    auto maxima = hn::Zero(Halves());
    auto minima = hn::BitCast(Halves(), all_ones);
    for (std::size_t i = first; i < end; i += hn::Lanes(Doubles())) {
      hwy::Prefetch(x_ + i + ahead);
      if constexpr (AreProducts) hwy::Prefetch(y_ + i + ahead);
      const Vector terms = values(i);
      take(terms, slices, rest);
      maxima = hn::Max(maxima, magnitudes(terms));
      auto sizes = hn::BitCast(Words(), magnitudes(terms));
      if constexpr (have_errors) {
        take(errors(i), error_slices, error_rest);
        // A product that has underflowed to zero must count as small.
        const auto counts = hn::And(hn::Ne(load(x_ + i), zero), hn::Ne(load(y_ + i), zero));
        sizes = hn::IfThenElse(hn::RebindMask(Words(), counts), sizes, all_ones);
      } else {
        sizes = hn::Add(sizes, all_ones);  // zero becomes the largest
      }
      minima = hn::Min(minima, hn::BitCast(Halves(), sizes));
    }
    const auto total = [](Vector lanes)
                           HWY_ATTR { return hn::GetLane(hn::SumOfLanes(Doubles(), lanes)); };
    const std::uint64_t largest = largest_of(maxima);
    return {{total(hn::Sub(slices, anchor)), total(rest),
             have_errors ? total(hn::Sub(error_slices, error_anchor)) : 0,
             have_errors ? total(error_rest) : 0},
            exponent_in(largest),
            exponent_in(smallest_of(minima)),
            largest == 0};
  }

  HWY_NOINLINE void peel_block(ExactSum& sum, std::size_t first, std::size_t end, int top) const {
    if constexpr (std::is_same_v<T, double> && !AreProducts) {
      peel(sum, x_ + first, end - first, top);
    } else {
      HWY_ALIGN double staged[block_terms];
      for (int are_errors = 0; are_errors < (have_errors ? 2 : 1); ++are_errors) {
        std::size_t i = first;
        do {
          hn::Store(are_errors != 0 ? errors(i) : values(i), Doubles(), staged + (i - first));
        } while ((i += hn::Lanes(Doubles())) < end);
        peel(sum, staged, end - first, top - are_errors * (fraction_bits + 1));
      }
    }
  }

  const T* x_;
  const T* y_;
};

void add_exact_terms(ExactSum& sum, stretto_type type, const void* x, const void* y,
                     std::size_t count) {
  if (type == STRETTO_F64)
    return (y != nullptr ? TermsInMemory<double, true>::add : TermsInMemory<double, false>::add)(
        sum, x, y, count);
  (y != nullptr ? TermsInMemory<float, true>::add : TermsInMemory<float, false>::add)(sum, x, y,
                                                                                      count);
}

void merge_exact(const void* left, const void* right, void* result, std::size_t count) {
  constexpr std::size_t words = STRETTO_EXACT_WORDS;
  const hn::CappedTag<std::uint64_t, 8> d;
  const auto* a = static_cast<const std::uint64_t*>(left);
  const auto* b = static_cast<const std::uint64_t*>(right);
  auto* sum = static_cast<std::uint64_t*>(result);
  for (; count > 0; --count, a += words, b += words, sum += words) {
    auto offset_digits = hn::Zero(d);
    for (std::size_t i = 0; i < words; i += hn::Lanes(d)) {
      const auto x = hn::LoadU(d, a + i);
      const auto y = hn::LoadU(d, b + i);
      const auto are_flags = hn::FirstN(d, i == 0 ? 1 : 0);
      const auto merged = hn::IfThenElse(are_flags, hn::Or(x, y), hn::Add(x, y));
      hn::StoreU(merged, d, sum + i);
      offset_digits = hn::Or(offset_digits, hn::Add(merged, hn::Set(d, ExactSum::room)));
    }
    if (hn::AllTrue(d, hn::Eq(hn::ShiftRight<62>(offset_digits), hn::Zero(d)))) continue;
    ExactSum full;
    std::memcpy(static_cast<void*>(&full), sum, sizeof full);
    for (unsigned i = 0; i + 1 < ExactSum::digit_count; ++i) full.carry_from(i);
    std::memcpy(sum, &full, sizeof full);
  }
}

}  // namespace
}  // namespace stretto::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stretto::detail {

HWY_EXPORT(add_exact_terms);
HWY_EXPORT(merge_exact);

void add_from_host(ExactSum& sum, stretto_type type, const void* x, const void* y,
                   std::size_t count) {
  const DefaultFloatMode mode;
  HWY_DYNAMIC_DISPATCH(add_exact_terms)(sum, type, x, y, count);
}

void merge_exact_sums(const void* left, const void* right, void* result, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(merge_exact)(left, right, result, count);
}

}  // namespace stretto::detail
#endif
