#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <complex>
#include <limits>
#include <thread>

#include "tests/support/trial.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace test {
namespace {

using stretto::bf16;

const stretto::Options in_order{.order = stretto::Order::fixed};

TEST(Arithmetic, EveryReductionTypeAndOperator) {
  on_sizes(one_to_nine(), [](Communicator& comm) {
    for (const stretto_kind kind : data_kinds()) {
      if (!reduces(kind)) continue;
      for (const stretto_type type : all_types()) {
        for (const stretto::Operator op : operators_for(type)) {
          if (op.code == STRETTO_AVERAGE && is_scan(kind)) continue;
          EXPECT_TRUE(passes(comm, {kind, 71, type, op, comm.size() - 1}));
        }
      }
    }
  });
}

TEST(Arithmetic, EveryTypeAndOperatorInLongCalls) {
  on_sizes({2, 3}, [](Communicator& comm) {
    for (const stretto_type type : all_types()) {
      for (const stretto::Operator op : operators_for(type)) {
        EXPECT_TRUE(passes(comm, {STRETTO_ALL_REDUCE, 20000 / size_of(type) + 3, type, op}));
      }
    }
  });
}

TEST(Arithmetic, EveryTypeCanBeMoved) {
  on_ranks(3, [](Communicator& comm) {
    for (const stretto_kind kind : data_kinds()) {
      for (const stretto_type type : all_types())
        EXPECT_TRUE(passes(comm, {kind, 5, type, operators_for(type)[0]}));
    }
  });
}

TEST(Arithmetic, BrainFloatsAreRoundedOnce) {
  on_ranks(4, [](Communicator& comm) {
    std::vector<bf16> values(4096, bf16(comm.rank() == 0 ? 256.0F : 1.0F));
    comm.all_reduce(values, stretto::sum);
    for (const bf16 value : values) ASSERT_EQ(static_cast<float>(value), 260.0F);
  });
}

TEST(Arithmetic, EightBitFloatsAreRoundedOnceAndSaturate) {
  on_ranks(4, [](Communicator& comm) {
    const auto sum_of = [&]<class T>(T /*element*/, std::array<float, 4> operands) {
      std::array value{T(operands[comm.rank()])};
      comm.all_reduce(value, stretto::sum);
      return static_cast<float>(value[0]);
    };
    EXPECT_EQ(sum_of(stretto::f8_e4m3{}, {16, 1, 1, 1}), 20);
    EXPECT_EQ(sum_of(stretto::f8_e4m3{}, {448, 448, -448, -416}), 32);
    EXPECT_EQ(sum_of(stretto::f8_e4m3{}, {-448, -448, 0, 0}), -448);
    EXPECT_EQ(sum_of(stretto::f8_e5m2{}, {57344, 57344, 0, 0}), 57344);
    EXPECT_EQ(sum_of(stretto::f8_e5m2{}, {1, INFINITY, 0, 0}), INFINITY);
  });
}

TEST(Arithmetic, FourRanksFormATreeAndNotAFold) {
  on_ranks(
      4,
      [](Communicator& comm) {
        std::array value{std::array{1e8F, 1.0F, -1e8F, 1.0F}[comm.rank()]};
        comm.all_reduce(value, stretto::sum);
        EXPECT_EQ(value[0], 0.0F);  // a fold from the left gives 1
      },
      in_order);
}

TEST(Arithmetic, AverageDividesTheSumAndRefusesBooleans) {
  on_ranks(3, [](Communicator& comm) {
    std::vector<float> floats(7, std::array{-3e38F, 3e38F, -9.0F}[comm.rank()]);
    comm.all_reduce(floats, stretto::average);
    EXPECT_EQ(floats, std::vector<float>(7, -3.0F));
    std::array integers{comm.rank() * comm.rank(), -comm.rank() * comm.rank()};
    comm.all_reduce(integers, stretto::average);
    EXPECT_EQ(integers, (std::array{1, -1}));
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"average", "bool"},
                           [&] { comm.all_reduce(std::array{true}, stretto::average); }));
  });
}

TEST(Arithmetic, ScaledSumInEachFloatType) {
  on_ranks(2, [](Communicator& comm) {
    const auto check = [&]<class T>(T /*element*/) {
      std::array value{static_cast<T>(static_cast<float>(comm.rank() + 1))};
      comm.all_reduce(value, stretto::scaled_sum(0.5));
      EXPECT_EQ(static_cast<float>(value[0]), 1.5F);
    };
    check(stretto::f16{});
    check(bf16{});
    check(float{});
    check(double{});
  });
}

TEST(Arithmetic, ExtremesOrderZerosAndSpreadOneNan) {
  on_ranks(3, [](Communicator& comm) {
    const float nan = std::bit_cast<float>(0xffc12345U);
    const std::array in{comm.rank() == 1 ? -0.0F : 0.0F, comm.rank() == 2 ? nan : 1.0F};
    std::array<float, 2> out{};
    comm.all_reduce(in, out, stretto::min);
    EXPECT_EQ(std::bit_cast<std::uint64_t>(out), 0x7fc00000'80000000U);
    comm.all_reduce(in, out, stretto::max);
    EXPECT_EQ(std::bit_cast<std::uint64_t>(out), 0x7fc00000'00000000U);
  });
}

TEST(Arithmetic, TheCallersFloatModeChangesNothingAndIsKept) {
  on_sizes(
      {2, 3},
      [](Communicator& comm) {
        for (const stretto_type type : {STRETTO_F32, STRETTO_F64}) {
          std::vector<Bytes> operands;
          operands.reserve(comm.size());
          for (int rank = 0; rank < comm.size(); ++rank)
            operands.push_back(random_elements(type, 9000, rank));
          const Bytes expected = reference_reduce(type, stretto::average, operands);
          Bytes& mine = operands[comm.rank()];

          std::fenv_t original;
          std::fegetenv(&original);
          std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
          _mm_setcsr(_mm_getcsr() | 0x8040);  // flush to zero, and denormals are zero
#endif
          if (type == STRETTO_F32) {
            comm.all_reduce(std::span(reinterpret_cast<float*>(mine.data()), 9000),
                            stretto::average);
          } else {
            comm.all_reduce(std::span(reinterpret_cast<double*>(mine.data()), 9000),
                            stretto::average);
          }
          const int mode = std::fegetround();
          std::fesetenv(&original);
          EXPECT_EQ(mode, FE_UPWARD);
          EXPECT_TRUE(mine == expected);
        }
      },
      in_order);
}

TEST(Arithmetic, DelaysDoNotChangeTheBits) {
  on_ranks(8, [](Communicator& comm) {
    for (std::uint64_t call = 0; call < 1000; ++call) {
      const std::uint64_t random = mix(call * 8 + comm.rank());
      if (random % 32 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(random / 32 % 200));
      ASSERT_TRUE(passes(comm, {.count = 16}));
    }
  });
}

void keep_longer(std::array<int, 2>& left, const std::array<int, 2>& right) {
  if (right[1] > left[1]) left = right;
}

TEST(Arithmetic, UsersFunctionsOfEveryForm) {
  on_ranks(3, [](Communicator& comm) {
    const int rank = comm.rank();
    std::array<std::array<int, 2>, 1> ranked{{{rank, rank == 0 ? 1 : 5}}};
    comm.all_reduce(ranked, keep_longer);
    EXPECT_EQ(ranked[0], (std::array{1, 5}));

    std::array digits{rank + 1};
    const int base = 10;
    comm.all_reduce(digits, [&base](int left, int right) { return left * base + right; });
    EXPECT_EQ(digits[0], 123);

    std::array numbers{std::complex<double>(0, rank + 1)};
    comm.all_reduce(numbers, std::multiplies<>());
    EXPECT_EQ(numbers[0], std::complex<double>(0, -6));

    std::array shorts{static_cast<short>(rank)};
    comm.async().all_reduce(shorts, [](auto& left, const auto& right) { left += right; }).wait();
    EXPECT_EQ(shorts[0], 3);
  });
}

TEST(Arithmetic, ElementsThatAreHugeOrOverAligned) {
  struct alignas(256) Page {
    std::array<int, 20000> words;
  };
  on_ranks(3, [](Communicator& comm) {
    std::vector<Page> pages(3);
    for (Page& page : pages) page.words.fill(comm.rank() + 1);
    comm.all_reduce(pages, [](Page& left, const Page& right) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(&right) % alignof(Page), 0U);
      left.words.back() += right.words.back();
    });
    for (const Page& page : pages) EXPECT_EQ(page.words.front() * 10 + page.words.back(), 16);
  });
}

TEST(Arithmetic, AThrowingOperatorFailsEveryRank) {
  for (const std::size_t count : {1, 100000}) {
    on_ranks(3, [count](Communicator& comm) {
      std::vector<int> values(count);
      const auto throws = [](int, int) -> int { throw std::domain_error("no such sum"); };
      try {
        comm.all_reduce(values, throws);
        ADD_FAILURE() << "it succeeded";
      } catch (const std::exception& error) {
        EXPECT_NE(std::string(error.what()).find("no such sum"), std::string::npos) << error.what();
      }
      EXPECT_TRUE(fails_with(ErrorCode::aborted, {"threw"}, [&] { comm.barrier(); }));
    });
  }
}

TEST(Arithmetic, LocalCopyAndCombine) {
  on_ranks(2, [](Communicator& comm) {
    if (comm.rank() == 1) return;
    const std::vector<float> left{1, 2, 3};
    std::vector<float> right(3);
    comm.copy(left, right);
    comm.combine(left, right, right, stretto::product);
    EXPECT_EQ(right, (std::vector<float>{1, 4, 9}));
    std::vector<float> out(3);
    comm.async().combine(left, right, out, stretto::average).wait();
    EXPECT_EQ(out, (std::vector<float>{1, 3, 6}));
    comm.combine(left, right, out, std::minus<>());
    EXPECT_EQ(out, (std::vector<float>{0, -2, -6}));
    EXPECT_TRUE(comm.async().copy(left, out).test());
    EXPECT_EQ(out, left);
  });
}

}  // namespace
}  // namespace test
