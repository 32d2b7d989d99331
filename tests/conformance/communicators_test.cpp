#include <array>
#include <optional>
#include <thread>

#include "tests/support/trial.hpp"

namespace test {
namespace {

std::vector<int> gather_values(Communicator& comm, int value) {
  std::vector<int> all(comm.size());
  comm.all_gather(std::array{value}, all);
  return all;
}

TEST(Communicators, SplitOrdersByKeyAndLeavesOutNegativeColors) {
  on_ranks(7, [](Communicator& comm) {
    const int rank = comm.rank();
    std::optional<Communicator> part = comm.split(rank == 3 ? -1 : rank % 2, -rank);
    ASSERT_EQ(part.has_value(), rank != 3);
    if (!part) return;
    EXPECT_EQ(gather_values(*part, rank),
              (rank % 2 == 0 ? std::vector{6, 4, 2, 0} : std::vector{5, 1}));
    for (std::uint64_t seed = 0; seed < 30; ++seed) {
      EXPECT_TRUE(passes(*part, random_trial(seed, part->size(), 20000)));
    }
  });
}

TEST(Communicators, SplitByHostCoversEveryRankOnce) {
  on_ranks(4, [](Communicator& comm) {
    Communicator host = comm.split_by_host();
    std::array total{host.rank() == 0 ? host.size() : 0};
    comm.all_reduce(total, stretto::sum);
    EXPECT_EQ(total[0], 4);
    EXPECT_TRUE(host.transport() == "shm" || host.transport() == "threads");
    EXPECT_TRUE(passes(host, {.count = 50000}));
  });
}

TEST(Communicators, DuplicatesKeepTheirMessagesAndCallsApart) {
  on_ranks(2, [](Communicator& comm) {
    Communicator copy = comm.duplicate();
    Communicator& first = comm.rank() == 0 ? comm : copy;
    Communicator& second = comm.rank() == 0 ? copy : comm;
    std::array a{1};
    std::array b{10};
    const std::array note{0};
    const stretto::Request sent = first.async().send(note, 1 - comm.rank());
    std::array got{0};
    stretto::Request one = first.async().all_reduce(a, stretto::sum);
    second.all_reduce(b, stretto::sum);
    one.wait();
    EXPECT_EQ(a[0] * 100 + b[0], 1111);
    EXPECT_FALSE(first.try_probe());
    EXPECT_EQ(second.recv(got, stretto::any_source).source, 1 - comm.rank());
  });
}

TEST(Communicators, AnyOrderOfDestruction) {
  on_ranks(4, [](Communicator& comm) {
    std::optional<Communicator> parent = comm.duplicate();
    std::optional<Communicator> sibling = comm.duplicate();
    Communicator child = parent->duplicate();
    stretto::Buffer<int> buffer = parent->allocate<int>(10000);
    (comm.rank() % 2 == 0 ? parent : sibling).reset();
    EXPECT_TRUE(passes(child, {.count = 10000}));
    parent.reset();
    sibling.reset();
    buffer[9999] = 1;
    child.all_reduce(buffer, stretto::sum);
    EXPECT_EQ(buffer[9999], 4);
  });
}

TEST(Communicators, OverlappingOnesRunFromTwoThreads) {
  on_ranks(4, [](Communicator& comm) {
    std::optional<Communicator> row = comm.split(comm.rank() / 2);
    std::optional<Communicator> most = comm.split(comm.rank() == 0 ? -1 : 0);
    const auto drive = [](std::optional<Communicator>& part) {
      for (std::uint64_t seed = 0; part && seed < 150; ++seed) {
        EXPECT_TRUE(passes(*part, random_trial(seed, part->size(), 20000)));
      }
    };
    const std::jthread other(drive, std::ref(most));
    drive(row);
  });
}

}  // namespace
}  // namespace test
