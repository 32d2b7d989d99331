#include <hwy/targets.h>

#include <cfenv>

#include "tests/exact/oracle.hpp"
#include "tests/support/ranks.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace test {
namespace {

using stretto::ExactAccumulator;
using Doubles = std::vector<double>;

constexpr double largest = std::numeric_limits<double>::max();
constexpr double smallest = std::numeric_limits<double>::denorm_min();
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

class OnTarget : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Accumulator, OnTarget,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& parameter) { return hwy::TargetName(parameter.param); });

template <class T>
void compare_with_mpfr(std::uint64_t seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << sizeof(T) << " bytes");
  const Hostile<T> terms(seed, 5000);
  const std::span x(terms.x);
  const std::span y(terms.y);
  const std::size_t cut = seed % 13 * x.size() / 12;
  ExactAccumulator whole, single, head, tail, products;
  whole.add(x);
  for (const T term : x) single.add(term);
  head.add(x.first(cut));
  tail.add(x.subspan(cut));
  tail.merge(head);
  const auto as_double = true_sum<double>(terms.x);
  const auto as_float = true_sum<float>(terms.x);
  for (const ExactAccumulator& sum : {whole, single, tail}) {
    EXPECT_TRUE(has_bits_of(sum.round(), as_double));
    EXPECT_TRUE(has_bits_of(sum.round<float>(), as_float));
  }
  products.add_products(x.subspan(cut), y.subspan(cut));
  products.add_products(y.first(cut), x.first(cut));
  EXPECT_TRUE(has_bits_of(products.round(), true_sum<double>(terms.x, terms.y)));
  EXPECT_TRUE(has_bits_of(products.round<float>(), true_sum<float>(terms.x, terms.y)));
}

TEST_P(OnTarget, HostileTermsMatchMpfr) {
  for (std::uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    compare_with_mpfr<double>(seed + GetParam() % 1009 * 1000);
    compare_with_mpfr<float>(seed + GetParam() % 1009 * 1000);
  }
}

/// Checks the terms alone, and scattered among enough zeros for the vector code to take them.
void expect_total(double expected, const Doubles& x, const Doubles& y = {}) {
  for (const std::size_t spacing : {1, 24, 1100}) {
    Doubles spread_x(x.size() * spacing, -0.0);
    Doubles spread_y(spread_x.size(), 1);
    for (std::size_t i = 0; i < x.size(); ++i) spread_x[i * spacing] = x[i];
    for (std::size_t i = 0; i < y.size(); ++i) spread_y[i * spacing] = y[i];
    ExactAccumulator sum;
    ExactAccumulator dot;
    sum.add(spread_x);
    dot.add_products(spread_x, spread_y);
    const auto where = testing::PrintToString(std::tuple(x, y, spacing));
    EXPECT_TRUE(has_bits_of(dot.round(), expected)) << where;
    EXPECT_TRUE(!y.empty() || has_bits_of(sum.round(), expected)) << where;
  }
}

TEST_P(OnTarget, TiesGoToEvenUnlessAnyBitBreaksThem) {
  expect_total(1, {1, 0x1p-53});
  expect_total(1 + 0x1p-52, {1, 0x1p-53, smallest});
  expect_total(1 + 0x1p-52, {1, 0x1p-53, smallest}, {1, 1, smallest});
  expect_total(1 + 0x1p-51, {1 + 0x1p-52, 0x1p-53});
  expect_total(-1 - 0x1p-52, {-1 - 0x1p-52, -0x1p-53, smallest});
  expect_total(1, {1, -0x1p-54});
  expect_total(1 - 0x1p-53, {1, -0x1p-54, -smallest});
  expect_total(0, {smallest}, {0.5});
  expect_total(smallest, {smallest, smallest}, {0.5, smallest});
  expect_total(2 * smallest, {smallest}, {1.5});
  ExactAccumulator sum;  // rounding to a double first would make this a tie
  sum.add(std::array{1.0F, 0x1p-24F, 0x1p-100F});
  EXPECT_EQ(sum.round<float>(), 1 + 0x1p-23F);
}

TEST_P(OnTarget, OnlyTheResultCanOverflow) {
  expect_total(largest, {largest, largest, largest, -largest, -largest});
  expect_total(smallest, {largest, largest, smallest, -largest, -largest});
  expect_total(3, {largest, 3, -largest}, {largest, 1, largest});
  expect_total(largest, {largest, 0x1p970, -smallest});
  expect_total(infinity, {largest, 0x1p970});
  expect_total(-infinity, {largest}, {-largest});
}

TEST_P(OnTarget, ProductsAreNotRounded) {
  expect_total(0x1p-104, {1 + 0x1p-52, -1, -0x1p-51}, {1 + 0x1p-52, 1, 1});
  expect_total(0x1p-1074, {0x1p-970 * (1 + 0x1p-52), -0x1p-970, -0x1p-1021}, {1 + 0x1p-52, 1, 1});
  expect_total(0x1p-74, {0x1p1000}, {smallest});
}

TEST_P(OnTarget, ZerosInfinitiesAndNans) {
  expect_total(0.0, {});
  expect_total(-0.0, {-0.0, -0.0});
  expect_total(0.0, {-0.0, 0.0, -0.0});
  expect_total(0.0, {-1, 1, -0.0});
  expect_total(-0.0, {0.0, -3}, {-2, 0.0});
  expect_total(-0.0, {smallest}, {-smallest});
  expect_total(infinity, {-largest, infinity, -largest});
  expect_total(-infinity, {infinity}, {-smallest});
  expect_total(nan, {infinity, 1, -infinity});
  expect_total(nan, {1, -nan, infinity});
  expect_total(nan, {infinity}, {0});
}

TEST_P(OnTarget, DigitsCarryThroughManyMergesAndAdditions) {
  for (int exponent = -1074; exponent < 900; exponent += 7) {
    const double term = std::ldexp(exponent % 2 == 0 ? 0x1p53 - 1 : 1 - 0x1p53, exponent);
    ExactAccumulator sum;
    for (int i = 0; i < 2048; ++i) sum.add(term);
    for (int i = 0; i < 50; ++i) sum.merge(sum);
    ASSERT_TRUE(has_bits_of(sum.round(), term * 0x1p61));
  }
  ExactAccumulator up;
  ExactAccumulator down;
  up.add_products(std::array{largest}, std::array{largest});
  down.add_products(std::array{-largest}, std::array{largest});
  for (int i = 0; i < 63; ++i) up.merge(up), down.merge(down);
  EXPECT_EQ(up.round(), infinity);
  EXPECT_EQ(down.round(), -infinity);
  up.add(smallest);
  up.merge(down);
  EXPECT_EQ(up.round(), smallest);
}

TEST_P(OnTarget, FullBlocksOfTheLargestSlices) {
  for (const double term : {2 - 0x1p-52, -2 + 0x1p-52, 1 + 0x1p-51, largest / 8, 3 * smallest}) {
    const Doubles terms(4096, term);
    ExactAccumulator sum;
    sum.add(terms);
    sum.add_products(std::array{term}, std::array{-4095.0});
    EXPECT_TRUE(has_bits_of(sum.round(), term));
  }
}

// The most that slices can leave, all of one sign, beside the last bit of a small term.
TEST_P(OnTarget, BlocksAtTheWidestRangeOfOnePass) {
  const Doubles factors(1024, 1 + 0x1p-52);
  for (int place = 35; place <= 43; ++place) {
    for (int range = 24; range <= 42; ++range) {
      for (const std::size_t small_ones : {1, 9}) {  // the first vector is the guess
        const double large = 1 + std::ldexp(1, -place) - 0x1p-52;
        const double small = std::ldexp(1 + 0x1p-52, -range);
        Doubles terms(factors.size(), large);
        std::fill_n(terms.begin(), small_ones, small);
        ExactAccumulator sum;
        ExactAccumulator dot;
        sum.add(terms);
        dot.add_products(terms, factors);
        for (const double term : terms) {
          sum.add(-term);
          dot.add(-term);
          dot.add(-term * 0x1p-52);
        }
        ASSERT_EQ(sum.round(), 0) << place << ", " << range;
        ASSERT_EQ(dot.round(), 0) << place << ", " << range;
      }
    }
  }
}

template <class T>
void compare_in_a_strange_mode(std::uint64_t seed) {
  const Hostile<T> terms(seed, 300);
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::feclearexcept(FE_ALL_EXCEPT);
  const int rounding = std::array{FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}[seed % 3];
  std::fesetround(rounding);
  feenableexcept(FE_ALL_EXCEPT);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | 0x8040);  // subnormal operands and results become zero
#endif
  ExactAccumulator sum;
  ExactAccumulator dot;
  sum.add(terms.x);
  for (const T term : terms.y) sum.add(term);
  dot.add_products(terms.x, terms.y);
  const std::array results{sum.round<T>(), dot.round<T>()};
  const int rounding_after = std::fegetround();
  std::fesetenv(&usual);

  std::vector<T> both = terms.x;
  both.insert(both.end(), terms.y.begin(), terms.y.end());
  EXPECT_TRUE(has_bits_of(results[0], true_sum<T>(both))) << seed;
  EXPECT_TRUE(has_bits_of(results[1], true_sum<T>(terms.x, terms.y))) << seed;
  EXPECT_EQ(rounding_after, rounding);
}

TEST_P(OnTarget, TheCallersModeDoesNotMatter) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    compare_in_a_strange_mode<double>(seed);
    compare_in_a_strange_mode<float>(seed);
  }
}

TEST(Accumulator, RefusesBadArraysAndStaysAsItWas) {
  ExactAccumulator sum;
  sum.add(2);
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"add_products: x has 3", "y has 2"},
                         [&] { sum.add_products(Doubles(3, 1), Doubles(2, 1)); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"add:", "null"},
                         [&] { sum.add(stretto::DeviceSpan<double>(nullptr, 3)); }));
  EXPECT_EQ(sum.round(), 2);
}

}  // namespace
}  // namespace test
