// Sums long arrays exactly, a block at a time, with vector additions.
//
// If a term is at most a third of the *anchor* 1.5 * 2^k, then their rounded sum has the anchor's
// exponent. So its low bits, read as an integer, are the term in units of 2^(k - 52): a *slice* of
// 51 bits. The slices of a block add up in 64-bit lanes, and what each term has left is exactly a
// double again. Slices are peeled off until nothing is left, which for most data takes one pass.
//
// A product is first split into its rounded value and the error of that, which are both doubles.
// A block with terms that this cannot take, near the ends of the range or not finite, goes through
// integer code.
#include <algorithm>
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

/// So many slices fit a word, and a block of products stays in L1.
constexpr std::size_t block_terms = 1024;
constexpr int fraction_bits = 52;

/// The *bound* of some doubles has the largest of their exponents, and is 0 if they are all zeros.
using Bound = std::uint64_t;

HWY_INLINE hn::Vec<Halves> widened(hn::Vec<Halves> bounds, Vector terms) {
  return hn::Max(bounds, hn::BitCast(Halves(), hn::Abs(terms)));
}

HWY_INLINE Bound largest(hn::Vec<Halves> bounds) {
  return hn::GetLane(hn::MaxOfLanes(Words(), hn::BitCast(Words(), bounds)));
}

/// The exponent field of the smallest anchor for terms with this bound.
constexpr int anchor_for(Bound bound) { return static_cast<int>(bound >> fraction_bits) + 2; }
constexpr bool has_anchor(Bound bound) { return anchor_for(bound) < 0x7fe; }

constexpr std::uint64_t bits_of_anchor(int anchor) {
  return (2 * static_cast<std::uint64_t>(anchor) + 1) << (fraction_bits - 1);
}

/// Adds the next slice of each term to `slices`, along with the anchor, and returns what is left.
HWY_INLINE Vector take_slice(Vector terms, int anchor, hn::Vec<Words>& slices) {
  const Vector offset = hn::BitCast(Doubles(), hn::Set(Words(), bits_of_anchor(anchor)));
  const Vector anchored = hn::Add(terms, offset);
  slices = hn::Add(slices, hn::BitCast(Words(), anchored));
  return hn::Sub(terms, hn::Sub(anchored, offset));
}

HWY_INLINE void add_slices(ExactSum& sum, hn::Vec<Words> slices, int anchor, std::size_t count) {
  const std::uint64_t total =
      hn::GetLane(hn::SumOfLanes(Words(), slices)) - count * bits_of_anchor(anchor);
  sum.add(static_cast<std::int64_t>(total), anchor - 1 + position_of_smallest_double);
}

/// Moves one or two slices of each term into the sum, and returns the bound of what it leaves in
/// `rest`. Meanwhile it fetches as many terms from `next`, so that memory is never idle.
template <int Slices, class T>
HWY_INLINE Bound peel(ExactSum& sum, const double* terms, std::size_t count, Bound bound,
                      double* rest, const T* next) {
  const int upper_anchor = anchor_for(bound);
  const int lower_anchor = std::max(upper_anchor - fraction_bits, 1);
  auto upper = hn::Zero(Words());
  auto lower = hn::Zero(Words());
  auto bounds = hn::Zero(Halves());
  for (std::size_t i = 0; i < count; i += hn::Lanes(Doubles())) {
    hwy::Prefetch(next + i);
    Vector left = take_slice(hn::LoadU(Doubles(), terms + i), upper_anchor, upper);
    if constexpr (Slices == 2) left = take_slice(left, lower_anchor, lower);
    hn::Store(left, Doubles(), rest + i);
    bounds = widened(bounds, left);
  }
  add_slices(sum, upper, upper_anchor, count);
  if constexpr (Slices == 2) add_slices(sum, lower, lower_anchor, count);
  return largest(bounds);
}

template <int FirstSlices, class T>
HWY_INLINE void peel_all(ExactSum& sum, const double* terms, std::size_t count, Bound bound,
                         double* rest, const T* next) {
  if (bound != 0) bound = peel<FirstSlices>(sum, terms, count, bound, rest, next);
  while (bound != 0) bound = peel<2>(sum, rest, count, bound, rest, rest);
}

/// Of the vectors that `terms_at` gives.
template <class TermsAt>
HWY_INLINE Bound bound_of(std::size_t count, TermsAt terms_at) {
  const std::size_t lanes = hn::Lanes(Doubles());
  auto even = hn::Zero(Halves());
  auto odd = even;
  std::size_t i = 0;
#pragma GCC unroll 2
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even = widened(even, terms_at(i));
    odd = widened(odd, terms_at(i + lanes));
  }
  if (i < count) even = widened(even, terms_at(i));
  return largest(hn::Max(even, odd));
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

/// Up to block_terms terms, in whole vectors.
template <class T, bool AreProducts>
struct Block {
  const T* x;
  const T* y;
  std::size_t count;
  /// How far ahead the next block lies, or 0.
  std::size_t ahead;

  void add_one(ExactSum& sum, std::size_t i) const {
    const auto read = [i](const T* terms) {
      T term;
      std::memcpy(&term, terms + i, sizeof term);
      return static_cast<double>(term);
    };
    if constexpr (AreProducts) return add_product(sum, read(x), read(y));
    add_term(sum, read(x));
  }

  /// False, with nothing added, if it cannot take one of the terms.
  HWY_INLINE bool add_in_slices(ExactSum& sum) const {
    HWY_ALIGN double values[block_terms];
    Bound bound = 0;
    if constexpr (std::is_same_v<T, float>) {
      bound = bound_of(count, [&](std::size_t i) HWY_ATTR {
        Vector terms = load(x + i);
        if constexpr (AreProducts) {
          hwy::Prefetch(y + ahead + i);
          terms = hn::Mul(terms, load(y + i));
        }
        hn::Store(terms, Doubles(), values + i);
        return terms;
      });
      if (!has_anchor(bound)) return false;
      peel_all<AreProducts ? 2 : 1>(sum, values, count, bound, values, x + ahead);
    } else if constexpr (AreProducts) {
      HWY_ALIGN double errors[block_terms];
      Bound error_bound = 0;
      if (!split_products(values, bound, errors, error_bound)) return false;
      peel_all<2>(sum, values, count, bound, values, x + ahead);
      peel_all<2>(sum, errors, count, error_bound, errors, y + ahead);
    } else {
      bound = bound_of(count, [&](std::size_t i) HWY_ATTR { return load(x + i); });
      if (!has_anchor(bound)) return false;
      peel_all<2>(sum, x, count, bound, values, x + ahead);
    }
    if (bound != 0) sum.note(has_ordinary_term);
    // Among zeros, only the signs matter.
    for (std::size_t i = 0; i < count && (sum.flags & has_ordinary_term) == 0; ++i) add_one(sum, i);
    return true;
  }

  HWY_INLINE bool split_products(double* values, Bound& bound, double* errors,
                                 Bound& error_bound) const {
    const Vector zero = hn::Zero(Doubles());
    const Vector least_with_exact_error = hn::Set(Doubles(), 0x1p-968);
    auto bounds = hn::Zero(Halves());
    auto error_bounds = bounds;
    auto underflows = hn::Ne(zero, zero);
    for (std::size_t i = 0; i < count; i += hn::Lanes(Doubles())) {
      const Vector left = load(x + i);
      const Vector right = load(y + i);
      const Vector product = hn::Mul(left, right);
      const Vector error = error_of(product, left, right);
      hn::Store(product, Doubles(), values + i);
      hn::Store(error, Doubles(), errors + i);
      bounds = widened(bounds, product);
      error_bounds = widened(error_bounds, error);
      underflows = hn::Or(underflows, hn::And(hn::Lt(hn::Abs(product), least_with_exact_error),
                                              hn::And(hn::Ne(left, zero), hn::Ne(right, zero))));
    }
    bound = largest(bounds);
    error_bound = largest(error_bounds);
    return has_anchor(bound) && has_anchor(error_bound) && hn::AllFalse(Doubles(), underflows);
  }
};

template <class T, bool AreProducts>
HWY_NOINLINE void add_blocks(ExactSum& sum, const void* x, const void* y, std::size_t count) {
  const Block<T, AreProducts> all{static_cast<const T*>(x), static_cast<const T*>(y), count, 0};
  const std::size_t in_vectors = count - count % hn::Lanes(Doubles());
  for (std::size_t first = 0; first < in_vectors; first += block_terms) {
    const std::size_t length = std::min(block_terms, in_vectors - first);
    const Block<T, AreProducts> block{all.x + first, AreProducts ? all.y + first : nullptr, length,
                                      std::min(block_terms, count - first - length)};
    if (block.add_in_slices(sum)) continue;
    for (std::size_t i = 0; i < length; ++i) block.add_one(sum, i);
  }
  for (std::size_t i = in_vectors; i < count; ++i) all.add_one(sum, i);
}

void add_exact_terms(ExactSum& sum, stretto_type type, const void* x, const void* y,
                     std::size_t count) {
  if (type == STRETTO_F64)
    return (y != nullptr ? add_blocks<double, true> : add_blocks<double, false>)(sum, x, y, count);
  (y != nullptr ? add_blocks<float, true> : add_blocks<float, false>)(sum, x, y, count);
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
