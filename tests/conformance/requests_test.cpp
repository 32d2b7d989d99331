#include <array>
#include <atomic>
#include <optional>
#include <thread>

#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::Request;

TEST(Requests, ManyInFlightAreWaitedForInReverse) {
  on_sizes({1, 4}, [](Communicator& comm) {
    std::vector<std::vector<int>> buffers;
    std::vector<Request> requests;
    buffers.reserve(64);
    for (int i = 0; i < 64; ++i) {
      buffers.emplace_back(i % 8 == 0 ? 50000 : i, i);
      requests.push_back(comm.async().all_reduce(buffers.back(), stretto::sum));
    }
    EXPECT_TRUE(passes(comm, {.count = 10}));
    for (int i = 63; i >= 0; --i) {
      requests[i].wait();
      EXPECT_EQ(buffers[i], std::vector<int>(buffers[i].size(), i * comm.size()));
    }
  });
}

TEST(Requests, AWaitRunsTheCallersFunctionWhichMayEndIt) {
  thread_local int turns = 0;
  const auto interrupt = [] {
    if (turns > 0) ++turns;
    if (turns > 100) throw std::runtime_error("enough");
    return true;
  };
  const auto body = [](Communicator& comm) {
    comm.barrier();
    turns = comm.rank() == 0 ? 1 : 0;
    std::array<int, 1> never{};
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {"on rank 0: enough"},
                           [&] { comm.recv(never, 1 - comm.rank()); }));
    turns = 0;
  };
  on_ranks(2, body, {.while_waiting = interrupt});
}

TEST(Requests, StartingDoesNotWaitForPeers) {
  on_ranks(2, [](Communicator& comm) {
    std::array value{1};
    std::array<int, 0> signal{};
    if (comm.rank() == 1) comm.recv(signal, 0);
    Request request = comm.async().all_reduce(value, stretto::sum);
    if (comm.rank() == 0) {
      EXPECT_FALSE(request.test());
      comm.send(signal, 1);
    }
    request.wait();
    EXPECT_EQ(value[0], 2);
    EXPECT_TRUE(request.test());
  });
}

TEST(Requests, ContinuationsRunOnceInOrderAndMayCommunicate) {
  on_ranks(2, [](Communicator& comm) {
    std::array value{comm.rank() == 0 ? 20 : 0};
    if (comm.rank() == 0) {
      comm.barrier();
      comm.send(value, 1);
      comm.recv(value, 1);
      comm.barrier();
      EXPECT_EQ(value[0], 42);
      return;
    }
    Request request = comm.async().recv(value, 0).then([&] { ++value[0]; });
    request.then([&] {
      value[0] *= 2;
      comm.send(value, 0);
    });
    comm.barrier();
    comm.barrier();  // ends only if the continuation runs inside it
    request.wait();
    request.then([&] { ++value[0]; });
    EXPECT_EQ(value[0], 43);
  });
}

TEST(Requests, WhatAContinuationThrowsReachesWait) {
  on_ranks(1, [](Communicator& comm) {
    std::array value{0};
    Request request = comm.async().recv(value, 0).then([] { throw std::range_error("late"); });
    comm.send(std::array{1}, 0);
    EXPECT_THROW(request.wait(), std::range_error);
    EXPECT_TRUE(passes(comm, {}));
  });
}

TEST(Requests, AContinuationMayDestroyItsRequest) {
  on_ranks(1, [](Communicator& comm) {
    std::array value{0};
    std::optional<Request> request = comm.async().recv(value, 0);
    request->then([&] { request.reset(); });
    comm.send(std::array{5}, 0);
    EXPECT_FALSE(comm.try_probe());
    EXPECT_FALSE(request);
    EXPECT_EQ(value[0], 5);
  });
}

TEST(Requests, OutliveTheirOperatorTheirBlocksAndTheirCommunicator) {
  on_ranks(3, [](Communicator& comm) {
    std::array value{comm.rank() + 1};
    std::vector<int> all(3);
    const std::array own{comm.rank()};
    Request reduction;
    Request gathering;
    {
      Communicator copy = comm.duplicate();
      const std::vector<int> base{100};
      reduction = copy.async().all_reduce(value, [base](int a, int b) { return a * base[0] + b; });
      gathering = copy.async().all_gather_v(own, all, {std::vector<std::size_t>{1, 1, 1}});
    }
    gathering = {};  // waits
    reduction.wait();
    EXPECT_EQ(value[0], 10203);
    EXPECT_EQ(all, (std::vector{0, 1, 2}));
  });
}

TEST(Requests, PersistentOnesRunAgainOnNewData) {
  on_ranks(3, [](Communicator& comm) {
    std::vector<int> sums(30000);
    std::array outgoing{0};
    std::array incoming{0};
    auto reduction = comm.persistent().all_reduce(sums, stretto::sum);
    auto shift =
        comm.persistent().send_recv(outgoing, (comm.rank() + 1) % 3, incoming, stretto::any_source);
    EXPECT_TRUE(reduction.test());
    for (int round = 0; round < 20; ++round) {
      std::fill(sums.begin(), sums.end(), round);
      outgoing[0] = round;
      reduction.start();
      EXPECT_EQ(shift.start().wait().source, (comm.rank() + 2) % 3);
      reduction.wait();
      EXPECT_EQ(incoming[0], round);
      EXPECT_EQ(sums, std::vector<int>(30000, 3 * round));
    }
    auto receive = comm.persistent().recv(incoming, comm.rank(), 1);
    receive.start();
    EXPECT_TRUE(
        fails_with(ErrorCode::invalid_argument, {"not finished"}, [&] { (void)receive.start(); }));
    comm.send(outgoing, comm.rank(), 1);
  });
}

TEST(Requests, AWaitOnOneCommunicatorAdvancesAnother) {
  on_ranks(2, [](Communicator& comm) {
    Communicator other = comm.duplicate();
    std::vector<int> values(200000, 1);
    Request request = other.async().all_reduce(values, stretto::sum);
    if (comm.rank() == 1) request.wait();
    comm.barrier();
    request.wait();
    EXPECT_EQ(values.back(), 2);
  });
}

TEST(Requests, TheProgressThreadFinishesThemUnasked) {
  on_ranks(2,
           [](Communicator& comm) {
             std::vector<int> values(200000, 1);
             std::atomic<bool> is_done = false;
             const Request request =
                 comm.async().all_reduce(values, stretto::sum).then([&] { is_done = true; });
             for (int naps = 0; naps < 60000 && !is_done; ++naps) {
               std::this_thread::sleep_for(std::chrono::milliseconds(1));
             }
             ASSERT_TRUE(is_done);
             EXPECT_EQ(values, std::vector<int>(200000, 2));
             for (std::uint64_t seed = 0; seed < 100; ++seed)
               EXPECT_TRUE(passes(comm, random_trial(seed, 2, 20000)));
           },
           {.progress_thread = true});
}

}  // namespace
}  // namespace test
