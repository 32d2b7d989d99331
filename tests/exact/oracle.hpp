// Hostile terms, and their sums by MPFR.
#pragma once

#include <gtest/gtest.h>
#include <mpfr.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <vector>

namespace test {

/// The sum of each x[i], or of each x[i] * y[i] if there are any y, rounded once to Result.
template <class Result, class T>
Result true_sum(const std::vector<T>& x, const std::vector<T>& y = {}) {
  mpfr_t total;
  mpfr_t term;
  mpfr_init2(total, 4400);
  mpfr_init2(term, 106);
  mpfr_set_zero(total, x.empty() ? 1 : -1);
  for (std::size_t i = 0; i < x.size(); ++i) {
    int inexact = mpfr_set_d(term, x[i], MPFR_RNDN);
    if (!y.empty()) inexact |= mpfr_mul_d(term, term, y[i], MPFR_RNDN);
    if ((inexact | mpfr_add(total, total, term, MPFR_RNDN)) != 0) ADD_FAILURE() << "MPFR rounded";
  }
  const auto result = static_cast<Result>(sizeof(Result) == 4 ? mpfr_get_flt(total, MPFR_RNDN)
                                                              : mpfr_get_d(total, MPFR_RNDN));
  mpfr_clear(total);
  mpfr_clear(term);
  return std::isnan(result) ? std::numeric_limits<Result>::quiet_NaN() : result;
}

template <class T>
testing::AssertionResult has_bits_of(T actual, std::type_identity_t<T> expected) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  if (std::bit_cast<Bits>(actual) == std::bit_cast<Bits>(expected))
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << (std::ostringstream() << std::hexfloat << actual << " is not " << expected).str();
}

/// Seeded terms and factors. Exponents lie in a window, narrow or wide, anywhere in T's range. Most
/// seeds cancel nearly all of the terms, so that an error in any of their bits would show.
template <class T>
class Hostile {
  using Limits = std::numeric_limits<T>;
  static constexpr int lowest = Limits::min_exponent - Limits::digits;
  static constexpr int highest = Limits::max_exponent - 1;

 public:
  Hostile(std::uint64_t seed, int most_terms) : random_(seed) {
    const int count = between(0, one_in(3) ? 40 : most_terms / 2);
    x = draw(count);
    y = draw(count);
    if (!one_in(4)) cancel();
    if (count != 0 && one_in(8)) {
      const std::array specials{Limits::infinity(), -Limits::infinity(), -Limits::quiet_NaN(),
                                Limits::signaling_NaN(), Limits::max()};
      for (int left = between(1, 2); left > 0; --left)
        (one_in(3) ? y : x)[between(0, count - 1)] = specials[between(0, specials.size() - 1)];
    }
  }

  std::vector<T> x;
  std::vector<T> y;

 private:
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int cases) { return between(1, cases) == 1; }

  std::vector<T> draw(int count) {
    const int width = std::array{0, 12, between(20, 36), 60, 120, highest - lowest}[between(0, 5)];
    // The ends of the range, and where products reach them.
    const int top = std::array{between(lowest, highest),   between(-30, 30),
                               between(-30, 30),           highest - between(0, 6),
                               between(0, 130) + lowest,   highest / 2 - between(-4, 4),
                               lowest / 2 + between(0, 70)}[between(0, 6)];
    const int zeros = std::array{1, 2, 50, 10000, 10000, 10000, 10000, 10000}[between(0, 7)];
    const int signs = between(0, 3);
    const int style = between(0, 3);
    std::vector<T> values(count);
    for (T& value : values) {
      const std::uint64_t all_ones = (std::uint64_t{1} << (Limits::digits - 1)) - 1;
      const std::uint64_t fraction = style == 0   ? (one_in(2) ? all_ones : between(0, 1))
                                     : style == 1 ? random_() & random_() & random_() & all_ones
                                                  : random_() & all_ones;
      value = std::ldexp(static_cast<T>(all_ones + 1 + fraction),
                         between(std::max(top - width, lowest), top) - (Limits::digits - 1));
      if (one_in(zeros)) value = 0;
      if (signs == 0 || (signs > 1 && one_in(2))) value = -value;
    }
    return values;
  }

  /// Appends the negatives of all but a few of the smallest terms, in another order.
  void cancel() {
    std::vector<std::size_t> order(x.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::ranges::sort(order, [&](auto a, auto b) { return std::abs(x[a]) > std::abs(x[b]); });
    order.resize(order.size() - std::min<std::size_t>(between(0, 3), order.size()));
    std::shuffle(order.begin(), order.end(), random_);
    for (const std::size_t i : order) {
      x.push_back(-x[i]);
      y.push_back(y[i]);
    }
  }

  std::mt19937_64 random_;
};

}  // namespace test
