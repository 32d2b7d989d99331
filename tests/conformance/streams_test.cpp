#include <array>
#include <numeric>

#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::FromStream;

TEST(Streams, PutsNeedNoReceiveAndArePulledInAnyPieces) {
  on_ranks(2, [](Communicator& comm) {
    std::vector<int> values(400000);
    std::iota(values.begin(), values.end(), 0);
    if (comm.rank() == 0) {
      comm.stream_put(std::array{-1}, 1, 246);
      comm.stream_put(std::span(values).first(300000), 1, 5);
      comm.stream_put(std::span<int>(), 1, 5);
      comm.stream_put(std::span(values).subspan(300000), 1, 5);
    }
    comm.barrier();
    if (comm.rank() == 0) return;
    std::vector<int> pulled(values.size());
    stretto::Request head = comm.async().pull(std::span(pulled).first(7), 5);
    comm.pull(std::span(pulled).subspan(7), 5);
    EXPECT_TRUE(head.test());
    EXPECT_TRUE(pulled == values);
    std::array other{0};
    comm.pull(other, 246);
    EXPECT_EQ(other[0], -1);
  });
}

TEST(Streams, PutsFromSeveralRanksStayWhole) {
  on_ranks(4, [](Communicator& comm) {
    std::vector<int> values(100000, comm.rank());
    comm.stream_put(values, 0, 0);
    int seen = 0;
    for (int i = 0; i < 4 && comm.rank() == 0; ++i) {
      comm.pull(values, 0);
      EXPECT_TRUE(values == std::vector<int>(100000, values[0]));
      seen |= 1 << values[0];
    }
    EXPECT_EQ(seen, comm.rank() == 0 ? 15 : 0);
  });
}

TEST(Streams, ReduceToMemoryAndToAStream) {
  on_sizes({1, 3}, [](Communicator& comm) {
    const int root = comm.size() - 1;
    for (const std::size_t count : {0, 5, 100000}) {
      const std::vector<int> mine(count, 2);
      const std::vector<int> expected(count, 2 * comm.size());
      std::vector<int> out(count);
      stretto::Request early =
          comm.async().reduce(FromStream<int>{1, count}, out, stretto::sum, root);
      comm.push(mine, 1);
      early.wait();
      EXPECT_TRUE(comm.rank() != root || out == expected);

      // A rank's operand may come from memory while the others' come from streams.
      if (comm.rank() == root) {
        comm.push(mine, 1);
        comm.reduce(FromStream<int>{1, count}, stretto::ToStream{2}, stretto::sum, root);
        std::vector<int> pulled(count);
        comm.pull(pulled, 2);
        EXPECT_TRUE(pulled == expected);
      } else {
        comm.reduce(mine, std::span<int>(), stretto::sum, root);
      }
    }
  });
}

}  // namespace
}  // namespace test
