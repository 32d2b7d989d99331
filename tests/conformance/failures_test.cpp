// Faults that every transport must turn into errors, with all processes alive.
#include <array>
#include <optional>
#include <thread>

#include "tests/support/trial.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::sum;
using Words = std::vector<std::string>;

class Mismatch : public testing::TestWithParam<const char*> {
 protected:
  /// A rank that needs nothing from the odd one may learn only at its next call.
  static void expect_on_all(int size, const Words& words, const Body& calls) {
    on_ranks(size,
             [&](Communicator& comm) {
               EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] {
                 calls(comm);
                 comm.barrier();
               }));
               EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] { comm.barrier(); }));
             },
             {.algorithm = GetParam()});
  }
};

INSTANTIATE_TEST_SUITE_P(Failures, Mismatch, testing::Values("auto", "schedule"),
                         [](const auto& parameter) { return parameter.param; });

TEST_P(Mismatch, OfCountsThatMayChooseOtherAlgorithms) {
  for (const std::size_t others : {4998, 400000, 0}) {
    const Words words{"call 2 (all_reduce)", "count is 5000 on rank 0",
                      "but " + std::to_string(others)};
    on_ranks(4,
             [&](Communicator& comm) {
               const std::size_t count = comm.rank() == 0 ? 5000 : others;
               std::vector<float> memory(count + 200, 1);
               EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] {
                 comm.barrier();
                 comm.all_reduce(std::span(memory).subspan(100, count), sum);
               }));
               EXPECT_EQ(std::count(memory.begin(), memory.begin() + 100, 1.0F), 100);
               EXPECT_EQ(std::count(memory.end() - 100, memory.end(), 1.0F), 100);
             },
             {.algorithm = GetParam()});
  }
}

TEST_P(Mismatch, OfType) {
  expect_on_all(4, {"call 1", "type is", "i32 on rank 2", "f32"}, [](Communicator& comm) {
    comm.rank() == 2 ? comm.all_reduce(std::array<int, 9>{}, sum)
                     : comm.all_reduce(std::array<float, 9>{}, sum);
    ADD_FAILURE() << "rank " << comm.rank() << " needed the odd rank's data";
  });
}

TEST_P(Mismatch, OfOperatorOrFactor) {
  expect_on_all(4, {"operator is", "max on rank 3", "sum"}, [](Communicator& comm) {
    comm.all_reduce(std::vector<float>(50000), comm.rank() == 3 ? stretto::max : sum);
  });
  expect_on_all(2, {"factor is 0.5 on rank 0 but 1.5 on rank 1"}, [](Communicator& comm) {
    comm.all_reduce(std::array{1.0}, stretto::scaled_sum(0.5 + comm.rank()));
  });
}

TEST_P(Mismatch, OfRootsThatAllGiveOrAllTake) {
  for (const std::size_t count : {1, 500000}) {
    for (const int shift : {0, 1}) {
      expect_on_all(2, {"call 1 (bcast)", "root is"}, [&](Communicator& comm) {
        comm.bcast(std::vector<int>(count), (comm.rank() + shift) % 2);
      });
    }
  }
}

TEST_P(Mismatch, OfOperationAfterAnExtraCall) {
  expect_on_all(3, {"call 1", "all_reduce on rank 0", "all_gather on rank"},
                [](Communicator& comm) {
                  if (comm.rank() == 0) comm.all_reduce(std::array{1}, sum);
                  comm.all_gather(std::array{1}, std::array<int, 3>{});
                });
}

TEST(Failures, AMismatchThatNobodyHasSeenYetGivesNoWrongBytes) {
  on_ranks(3, [](Communicator& comm) {
    const int rank = comm.rank();
    std::vector<int> values(1024, rank);
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"call 1"}, [&] {
      if (rank == 0) std::this_thread::sleep_for(20ms);
      comm.gather(std::vector<int>(rank == 1 ? 2048 : 1024, 9), std::vector<int>(3072), 0);
      comm.bcast(values, 1);
      EXPECT_EQ(values, std::vector<int>(1024, 1));
      comm.barrier();
    }));
  });
}

TEST_P(Mismatch, AnywhereInALargeTeam) {
  for (const int odd : {0, 1, 19}) {
    expect_on_all(20, {"call 1", "bcast on rank " + std::to_string(odd)},
                  [odd](Communicator& comm) {
                    std::array value{1};
                    comm.rank() == odd ? comm.bcast(value, odd) : comm.all_reduce(value, sum);
                  });
  }
}

TEST_P(Mismatch, BetweenATeamAndASchedule) {
  // A team of this size leaves long scans to a schedule.
  expect_on_all(9, {"all_reduce on rank 0", "scan on rank"}, [](Communicator& comm) {
    std::vector<int> values(comm.rank() == 0 ? 1 : 100000);
    comm.rank() == 0 ? comm.all_reduce(values, sum) : comm.scan(values, values, sum);
  });
}

TEST_P(Mismatch, OfOnePairsVariableCount) {
  expect_on_all(3, {"gather_v", "count is 2 on rank 0 but 3 on rank 2"}, [](Communicator& comm) {
    comm.gather_v(std::vector<int>(comm.rank() == 2 ? 3 : 2), std::vector<int>(6),
                  {std::vector<std::size_t>{2, 2, 2}}, 0);
  });
}

// On many ranks the counts travel as data, and so do blocks as short as these.
TEST(Failures, AMismatchOfCountsThatPassThroughOtherRanks) {
  using Counts = std::vector<std::size_t>;
  const auto expect_found = [](const char* algorithm, const Words& words, const Body& call) {
    on_ranks(3,
             [&](Communicator& comm) {
               EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] {
                 call(comm);
                 comm.barrier();
               }));
             },
             {.algorithm = algorithm});
  };
  const Counts ones{1, 1, 1};
  const auto counts_on = [&](Communicator& comm) {
    return comm.rank() == 2 ? Counts{0, 2, 1} : ones;
  };
  const std::vector<int> three(3);
  const char* const of_first_block = "count is 1 on rank 0 but 0 on rank 2";
  expect_found("binomial", {"gather_v", of_first_block}, [&](Communicator& comm) {
    comm.gather_v(std::array{1}, std::vector<int>(3), {counts_on(comm)}, 2);
  });
  expect_found("rails", {"all_gather_v", of_first_block}, [&](Communicator& comm) {
    comm.all_gather_v(std::array{1}, std::vector<int>(3), {counts_on(comm)});
  });
  expect_found("rails", {"all_to_all_v", of_first_block}, [&](Communicator& comm) {
    comm.all_to_all_v(three, {ones}, std::vector<int>(3), {counts_on(comm)});
  });
  expect_found("rails", {"reduce_scatter_v", "count is 1 on rank 1 but 0 on rank 2"},
               [&](Communicator& comm) {
                 comm.reduce_scatter_v(three, {counts_on(comm)}, std::vector<int>(1), sum);
               });
}

TEST(Failures, AMessageLongerThanItsReceive) {
  for (const std::size_t count : {3, 300000}) {
    on_ranks(2, [count](Communicator& comm) {
      std::vector<int> memory(count, comm.rank());
      EXPECT_TRUE(
          fails_with(ErrorCode::mismatch, {"rank 0's message with tag 7", "more than"}, [&] {
            if (comm.rank() == 0) comm.send(memory, 1, 7);
            if (comm.rank() == 1) comm.recv(std::span(memory).first(count - 1), 0, 7);
            comm.barrier();
          }));
      EXPECT_EQ(memory.back(), comm.rank());
    });
  }
}

TEST(Failures, ATimeoutNamesTheLateRankOnEveryRank) {
  for (const char* algorithm : {"auto", "schedule"}) {
    on_ranks(4,
             [](Communicator& comm) {
               // Probing makes progress without joining a call, and throws once the others time
               // out.
               EXPECT_TRUE(fails_with(ErrorCode::timeout,
                                      {"call 1 (all_reduce)", "rank 2 has not arrived"}, [&] {
                                        while (comm.rank() == 2 && !comm.try_probe())
                                          std::this_thread::sleep_for(1ms);
                                        comm.all_reduce(std::array{1}, sum);
                                      }));
             },
             {.algorithm = algorithm, .timeout = 4s});
  }
}

TEST(Failures, AbortFromAnotherThreadEndsEveryRanksCall) {
  on_ranks(3, [](Communicator& comm) {
    std::jthread aborter;
    std::vector<int> values(300000);
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 1 aborted", "enough"}, [&] {
      comm.barrier();
      if (comm.rank() == 1) {
        aborter = std::jthread([&] {
          std::this_thread::sleep_for(20ms);
          comm.abort("enough");
        });
      }
      while (true) comm.all_reduce(values, sum);
    }));
  });
}

TEST(Failures, OneRankShortensItsTimeout) {
  on_ranks(2, [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"-1 s"},
                           [&] { comm.set_timeout(std::chrono::seconds(-1)); }));
    comm.barrier();
    if (comm.rank() == 1) comm.set_timeout(std::chrono::milliseconds(100));
    std::array<int, 1> never{};
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"rank 1 timed out after 0.1 s"},
                           [&] { comm.recv(never, 1 - comm.rank()); }));
  });
}

TEST(Failures, OneCommunicatorFailsAlone) {
  on_ranks(3, [](Communicator& comm) {
    Communicator doomed = comm.duplicate();
    std::vector<int> values(300000);
    stretto::Request unsent = doomed.async().send(values, (comm.rank() + 1) % 3);
    comm.barrier();
    if (comm.rank() == 0) doomed.abort();
    // Where a transport has no offers, a send ends without its receive.
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 0"}, [&] {
      unsent.wait();
      doomed.barrier();
    }));
    EXPECT_TRUE(passes(comm, {.kind = STRETTO_SCAN, .count = 300000}));
  });
}

TEST(Failures, WaitingForARankThatDestroyedTheCommunicator) {
  on_ranks(2, [](Communicator& comm) {
    std::optional<Communicator> copy = comm.duplicate();
    if (comm.rank() == 1) {
      copy->send(std::array{5}, 0, 1);
      copy.reset();
    } else {
      std::array value{0};
      copy->recv(value, 1, 1);
      EXPECT_EQ(value[0], 5);
      EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 1 has left"}, [&] { copy->barrier(); }));
    }
    comm.barrier();
  });
}

TEST(Failures, ShrinkRecoversFromAMismatch) {
  on_ranks(4, [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {},
                           [&] { comm.all_reduce(std::vector<int>(200000 + comm.rank()), sum); }));
    Communicator again = comm.shrink();
    EXPECT_EQ(std::pair(again.rank(), again.size()), std::pair(comm.rank(), 4));
    EXPECT_TRUE(passes(again, {.count = 200000}));
  });
}

}  // namespace
}  // namespace test
