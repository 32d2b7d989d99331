#include <algorithm>
#include <numeric>
#include <random>
#include <stretto/gradient_buckets.hpp>

#include "tests/support/ranks.hpp"

namespace test {
namespace {

TEST(GradientBuckets, GiveThePlainResultInAnyOrderAndBucketSize) {
  on_sizes({1, 3}, [](Communicator& comm) {
    std::mt19937 shared(1);
    std::mt19937 own(comm.rank());
    std::vector<std::vector<float>> tensors(30);
    for (auto& tensor : tensors) tensor.resize(shared() % 5 == 0 ? 0 : shared() % 3000);
    std::vector<std::size_t> order(tensors.size());
    std::iota(order.begin(), order.end(), 0);
    for (const std::size_t bucket_bytes : {0, 20000, 1 << 20}) {
      stretto::GradientBuckets<float> buckets(comm, {tensors.begin(), tensors.end()},
                                              stretto::average, bucket_bytes);
      for (int step = 0; step < 2; ++step) {
        for (auto& tensor : tensors) {
          for (float& value : tensor) value = 1 / static_cast<float>(own() % 1000 + 1);
        }
        auto expected = tensors;
        std::shuffle(order.begin(), order.end(), own);
        for (std::size_t i = 0; i < order.size(); ++i) {
          buckets.ready(order[i]);
          comm.all_reduce(expected[i], stretto::average);
        }
        buckets.wait();
        EXPECT_EQ(tensors, expected);
      }
    }
  });
}

TEST(GradientBuckets, MisuseNamesTheTensorAndLosesNothing) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<float> first{1};
    std::vector<float> second{2};
    stretto::GradientBuckets<float> buckets(comm, {first, second}, stretto::sum);
    buckets.ready(0);
    const auto misuse = ErrorCode::invalid_argument;
    EXPECT_TRUE(fails_with(misuse, {"tensor 0 is ready already"}, [&] { buckets.ready(0); }));
    EXPECT_TRUE(fails_with(misuse, {"tensor 2 does not exist"}, [&] { buckets.ready(2); }));
    EXPECT_TRUE(fails_with(misuse, {"tensor 1 is not ready"}, [&] { buckets.wait(); }));
    buckets.ready(1);
    buckets.wait();
    EXPECT_EQ(first[0] + second[0], 6);
  });
}

}  // namespace
}  // namespace test
