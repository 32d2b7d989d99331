// Exact sums over the ranks of whichever transport STRETTO_TRANSPORT picks, and on a GPU.
#include <cmath>
#include <numeric>
#include <random>

#include "tests/exact/oracle.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::DeviceBuffer;
using stretto::ExactAccumulator;
using stretto::sum;

/// The terms that a seeded deal gives to the ranks from `first` up to `end`. Some get none.
template <class T>
std::vector<T> share_of(const std::vector<T>& all, std::uint64_t seed, int size, int first,
                        int end) {
  std::mt19937_64 random(seed);
  const std::uint64_t takers = 1 + random() % size;
  std::vector<T> share;
  for (const T term : all) {
    const auto owner = static_cast<int>((seed + random() % takers) % size);
    if (owner >= first && owner < end) share.push_back(term);
  }
  return share;
}

template <class T>
void compare_over_ranks(Communicator& comm, std::uint64_t seed) {
  const Hostile<T> terms(seed, 600);
  const auto x = share_of(terms.x, seed, comm.size(), comm.rank(), comm.rank() + 1);
  const auto y = share_of(terms.y, seed, comm.size(), comm.rank(), comm.rank() + 1);
  EXPECT_TRUE(has_bits_of(comm.exact_sum(x), true_sum<T>(terms.x))) << seed;
  EXPECT_TRUE(has_bits_of(comm.exact_dot(x, y), true_sum<T>(terms.x, terms.y))) << seed;
}

TEST(Ranks, AnyNumberAndSharesGiveTheTrueSum) {
  on_sizes(one_to_nine(), [](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      compare_over_ranks<double>(comm, seed + 100 * comm.size());
      compare_over_ranks<float>(comm, seed + 100 * comm.size());
    }
  });
}

/// Several fields, each with its own terms.
class Fields {
 public:
  Fields(const Communicator& comm, std::size_t count) : size_(comm.size()), own(count) {
    for (std::size_t field = 0; field < count; ++field) {
      if (field < distinct) terms_.push_back(Hostile<double>(field + count, 60).x);
      own[field].add(share(field, comm.rank(), comm.rank() + 1));
    }
  }

  /// Whether these are the fields from `first` on, summed over the ranks below `end`.
  [[nodiscard]] testing::AssertionResult are(std::span<const ExactAccumulator> sums, int end,
                                             std::size_t first = 0) const {
    std::vector<double> expected(terms_.size());
    for (std::size_t field = 0; field < terms_.size(); ++field)
      expected[field] = true_sum<double>(share(field, 0, end));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      auto same = has_bits_of(sums[i].round(), expected[(first + i) % distinct]);
      if (!same) return same << " in field " << first + i;
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr std::size_t distinct = 11;

  [[nodiscard]] std::vector<double> share(std::size_t field, int first, int end) const {
    return share_of(terms_[field % distinct], field % distinct, size_, first, end);
  }

  int size_;
  std::vector<std::vector<double>> terms_;

 public:
  std::vector<ExactAccumulator> own;
};

TEST(Ranks, EveryReductionAndScanTakesAccumulators) {
  on_sizes({1, 2, 3, 5}, [](Communicator& comm) {
    const int rank = comm.rank();
    const int size = comm.size();
    for (const std::size_t block : {1, 7, 500}) {
      const Fields fields(comm, block * size);
      const auto fresh = [](std::size_t count) { return std::vector<ExactAccumulator>(count); };
      auto all = fields.own;
      comm.all_reduce(all, sum);
      EXPECT_TRUE(fields.are(all, size));
      comm.async().reduce(fields.own, all = fresh(all.size()), sum, size - 1).wait();
      EXPECT_TRUE(fields.are(all, rank == size - 1 ? size : 0));
      comm.persistent().scan(fields.own, all, sum).start().wait();
      EXPECT_TRUE(fields.are(all, rank + 1));
      comm.exclusive_scan(fields.own, all = fresh(all.size()), sum);
      EXPECT_TRUE(fields.are(all, rank));
      auto part = fresh(block);
      comm.reduce_scatter(fields.own, part, sum);
      EXPECT_TRUE(fields.are(part, size, block * rank));
      comm.reduce_scatter_v(fields.own, {std::vector(size, block)}, part = fresh(block), sum);
      EXPECT_TRUE(fields.are(part, size, block * rank));
      EXPECT_TRUE(fields.are(std::array{comm.all_reduce(fields.own[0], sum)}, size));
    }
  });
}

TEST(Ranks, MisuseLeavesTheCommunicatorUsable) {
  on_ranks(2, [](Communicator& comm) {
    const std::vector<float> three(3, 1);
    const auto refuses = [](const std::vector<std::string>& words, auto call) {
      return fails_with(ErrorCode::invalid_argument, words, [&] { static_cast<void>(call()); });
    };
    EXPECT_TRUE(refuses({"exact_dot: x has 3 elements, but y has 2"},
                        [&] { return comm.exact_dot(three, std::span(three).first(2)); }));
    EXPECT_TRUE(refuses({"cannot be compressed"},
                        [&] { return comm.compressed<stretto::bf16>().exact_sum(three); }));
    EXPECT_TRUE(refuses({"op max is not defined on an exact accumulator"},
                        [&] { return comm.all_reduce(ExactAccumulator(), stretto::max); }));
    EXPECT_EQ(comm.exact_sum(three), 6);
  });
}

TEST(Ranks, APlainSumOnOneRankIsAMismatch) {
  on_ranks(2, [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"an exact accumulator", "f64"}, [&] {
      static_cast<void>(comm.rank() == 0 ? comm.exact_sum(std::array{1.0})
                                         : comm.all_reduce(1.0, sum));
    }));
  });
}

class OnGpu : public testing::Test {
  void SetUp() override {
    if (!is_gpu_run()) GTEST_SKIP() << "needs STRETTO_TRANSPORT=hip";
  }
};

template <class T>
void compare_on_gpu(Communicator& comm, std::uint64_t seed, int most_terms) {
  const Hostile<T> terms(seed, most_terms);
  const auto x = share_of(terms.x, seed, comm.size(), comm.rank(), comm.rank() + 1);
  const auto y = share_of(terms.y, seed, comm.size(), comm.rank(), comm.rank() + 1);
  // At every alignment, alike or not.
  DeviceBuffer<T> memory(2 * x.size() + 16);
  const auto gpu_x = memory.subspan(seed % 4, x.size());
  const auto gpu_y = memory.subspan(x.size() / 4 * 4 + 8 + (seed + seed / 4 % 2) % 4, x.size());
  comm.copy(x, gpu_x);
  comm.copy(y, gpu_y);
  const T dot = true_sum<T>(terms.x, terms.y);
  EXPECT_TRUE(has_bits_of(comm.exact_sum(gpu_x), true_sum<T>(terms.x))) << seed;
  EXPECT_TRUE(has_bits_of(comm.exact_dot(gpu_x, gpu_y), dot)) << seed;
  EXPECT_TRUE(has_bits_of(comm.exact_dot(x, gpu_y), dot)) << seed;
  ExactAccumulator own;
  own.add_products(gpu_x, gpu_y);
  EXPECT_TRUE(has_bits_of(own.round(), true_sum<double>(x, y))) << seed;
}

TEST_F(OnGpu, HostileTermsMatchMpfr) {
  on_sizes({1, 3}, [](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 300U / comm.size() && !HasFailure(); ++seed) {
      const int most_terms = seed % 25 == 24 ? 100000 : 3000;
      compare_on_gpu<double>(comm, seed + 1000 * comm.size(), most_terms);
      compare_on_gpu<float>(comm, seed + 1000 * comm.size(), most_terms);
    }
  });
}

// The kernel adds floats in a double while their exponents are close. These are just too far apart
// for that, or just close enough, and every bit of them is set.
TEST_F(OnGpu, FloatsThatNearlyFillADoubleLoseNoBit) {
  on_sizes({1}, [](Communicator& comm) {
    std::mt19937 random(1);
    for (int span = 22; span <= 30; ++span) {
      std::vector<float> terms(1 << 16);
      for (float& term : terms) term = std::ldexp(0x1.fffffep0F, random() % 16 == 0 ? -span : 0);
      DeviceBuffer<float> on_gpu(terms.size());
      comm.copy(terms, on_gpu);
      ExactAccumulator difference;
      difference.add(on_gpu);
      for (float& term : terms) term = -term;
      difference.add(terms);
      EXPECT_EQ(difference.round(), 0) << span;
    }
  });
}

TEST_F(OnGpu, TheSumFollowsItsStream) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<double> values(1 << 20);
    std::iota(values.begin(), values.end(), 1);
    DeviceBuffer<double> source(values.size());
    DeviceBuffer<double> terms(values.size());
    comm.copy(values, source);
    const stretto::DeviceStream stream;
    stretto::Request copying = comm.on(stream).async().copy(source, terms);
    EXPECT_EQ(comm.on(stream).exact_sum(terms), 0x1p20 * (0x1p20 + 1));
    copying.wait();
  });
}

TEST_F(OnGpu, TheNullRankLeavesBuffersAlone) {
  on_ranks(2, [](Communicator& comm) {
    const std::vector<double> ones(1 << 16, 1 + comm.rank());
    DeviceBuffer<double> mine(ones.size());
    DeviceBuffer<double> halo(ones.size());
    comm.copy(ones, mine);
    comm.copy(ones, halo);
    const bool gives = comm.rank() == 0;
    comm.send_recv(mine, gives ? 1 : stretto::null_rank, halo, gives ? stretto::null_rank : 0);
    EXPECT_EQ(comm.exact_sum(halo), 2 << 16);
  });
}

TEST_F(OnGpu, AccumulatorsMayLieThere) {
  on_sizes({1, 2, 3}, [](Communicator& comm) {
    Fields fields(comm, 20);
    DeviceBuffer<ExactAccumulator> sums(fields.own.size());
    comm.copy(fields.own, sums);
    comm.all_reduce(sums, sum);
    comm.copy(sums, fields.own);
    EXPECT_TRUE(fields.are(fields.own, comm.size()));
  });
}

}  // namespace
}  // namespace test
