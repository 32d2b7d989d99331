// Collectives on two levels.
#include <thread>

#include "tests/parts/dice.hpp"
#include "tests/parts/threads_on_hosts.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST(Levels, GiveThePromisedBitsOnAnyPlacement) {
  std::vector<Hosts> placements{equal_hosts(2, 2),    equal_hosts(2, 3), equal_hosts(5, 3),
                                equal_hosts(6, 2),    blocks_of({1, 4}), blocks_of({18, 3}),
                                {0, 1, 2, 0, 1, 2, 0}};
  Dice dice;
  while (placements.size() < 16) {
    Hosts& hosts = placements.emplace_back(Hosts{0, 0, 1});
    for (int more = dice.below(12); more > 0; --more)
      hosts.push_back(dice.below(2) == 0 ? hosts.back() : dice.below(7));
  }
  for (std::size_t index = 0; index < placements.size(); ++index)
    on(placements[index], random_calls(index, 40, 3000));
}

TEST(Levels, CutSharesAmongAnyNumberOfHosts) {
  for (const Hosts& hosts : {equal_hosts(7, 2), equal_hosts(10, 2), blocks_of({3, 3, 2, 3})}) {
    on(hosts, [](Communicator& comm) {
      for (const stretto_kind kind : {STRETTO_ALL_REDUCE, STRETTO_REDUCE})
        EXPECT_TRUE(passes(comm, {kind, 9001, STRETTO_BF16, stretto::average, comm.size() - 3}));
      EXPECT_TRUE(passes(comm, {STRETTO_REDUCE_SCATTER, 1025, STRETTO_F64}));
    });
  }
}

TEST(Levels, LongCallsGoInPiecesOnManyCarriers) {
  for (const Hosts& hosts : {equal_hosts(2, 2), equal_hosts(2, 3), blocks_of({2, 3})}) {
    on(hosts, [&](Communicator& comm) {
      const bool are_equal = comm.size() % 2 == 0;
      std::uint64_t seed = hosts.size();
      for (const stretto_kind kind : fixed_kinds) {
        const bool has_blocks = is_personal(kind) || collects(kind);
        const bool is_spread =
            !has_blocks ||
            (are_equal && is_any_of(kind, {STRETTO_ALL_GATHER, STRETTO_REDUCE_SCATTER}));
        if (!is_spread) continue;
        ++seed;
        // Two pieces and more, of which the last is one element.
        const std::size_t count = (has_blocks ? 2 : 6) * 65536 + 1;
        EXPECT_TRUE(
            passes(comm, {kind, count, seed % 2 == 0 ? STRETTO_F32 : STRETTO_BF16, stretto::average,
                          static_cast<int>(seed) % comm.size(), Placing::mixed}));
        EXPECT_EQ(comm.last_algorithm(), "many_carriers") << "operation " << kind;
      }
    });
  }
}

TEST(Levels, LargeHostsShareOutEqualBlocks) {
  on(equal_hosts(2, 17), [](Communicator& comm) {
    const auto expect = [&](const Trial& trial) {
      EXPECT_TRUE(passes(comm, trial));
      EXPECT_EQ(comm.last_algorithm(), "many_carriers");
    };
    expect({STRETTO_ALL_REDUCE, 17 * 1024, STRETTO_F64});
    expect({STRETTO_ALL_REDUCE, 17 * 1024, STRETTO_I64, stretto::average});
    expect({STRETTO_ALL_GATHER, 1024, STRETTO_F64});
  });
}

TEST(Levels, TheTeamRunsTheStagesOnAHost) {
  for (const stretto_kind kind : fixed_kinds) {
    on(equal_hosts(2, 3), [kind](Communicator& comm) {
      EXPECT_TRUE(passes(comm, {kind, 10}));
      EXPECT_EQ(comm.last_algorithm(), "one_carrier");
    });
    EXPECT_GE(on_hosts.take().size(), 6) << "operation " << kind;
  }
}

TEST(Levels, ALongReductionOnRoundRobinHostsIsLeftToASchedule) {
  on({0, 1, 0, 1}, [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 100000})); });
  EXPECT_TRUE(on_hosts.take().empty());
  // Integers give the same bits in any order.
  on({0, 1, 0, 1}, [](Communicator& comm) {
    EXPECT_TRUE(passes(comm, {.count = 100000, .type = STRETTO_I32}));
    EXPECT_EQ(comm.last_algorithm(), "many_carriers");
  });
}

TEST(Levels, AStageThatTheTeamDeclinesGoesByMessages) {
  on(Hosts(7), random_calls(1, 32, 30000), {.transport = "quads+wire"});
}

TEST(Levels, AUsersOperatorSeesTheRanksInOrder) {
  struct Span {
    int first, last;
  };
  on({0, 0, 0, 1, 1, 0, 2, 2}, [](Communicator& comm) {
    std::vector<Span> spans(5000, {comm.rank(), comm.rank()});
    comm.all_reduce(spans, [](const Span& left, const Span& right) {
      return left.last + 1 == right.first ? Span{left.first, right.last} : Span{-9, -9};
    });
    EXPECT_TRUE(
        std::ranges::all_of(spans, [](Span one) { return one.first == 0 && one.last == 7; }));
  });
}

TEST(Levels, SplitAndShrunkenCommunicatorsHaveThemToo) {
  on(equal_hosts(2, 4), [](Communicator& comm) {
    Communicator half = comm.split(comm.rank() % 2, -comm.rank()).value();
    comm.barrier();
    Communicator whole = comm.shrink();
    for (Communicator* one : {&half, &whole}) {
      EXPECT_TRUE(passes(*one, {.count = 100, .type = STRETTO_F16}));
      EXPECT_EQ(one->last_algorithm(), "one_carrier");
    }
  });
}

TEST(Levels, ARankThatAbortsAtOnceFailsNobodysCreation) {
  on({0, 0, 0, 1}, [](Communicator& comm) {
    for (int times = 0; times < 20; ++times) {
      Communicator copy = comm.duplicate();
      if (comm.rank() == 3) copy.abort("at once");
      EXPECT_TRUE(fails_with(ErrorCode::aborted, {"at once"}, [&] { copy.barrier(); }));
    }
  });
}

TEST(Levels, ATeamThatCannotOpenFailsTheCreation) {
  rank_that_cannot_open = 3;
  EXPECT_TRUE(fails_with(ErrorCode::system, {"on rank 3: transport hosts"},
                         [] { on(equal_hosts(2, 2), [](Communicator&) { ADD_FAILURE(); }); }));
  rank_that_cannot_open = -1;
}

TEST(Levels, AMismatchNamesTheCommunicatorsRanksAndCall) {
  // The odd rank carries nothing, so only its host's team sees its call.
  const auto expect = [](const std::vector<std::string>& words, const Body& odd,
                         const Body& usual) {
    on(equal_hosts(2, 3), [&](Communicator& comm) {
      for (int call = 0; call < 300; ++call) comm.barrier();
      EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] {
        (comm.rank() == 5 ? odd : usual)(comm);
        comm.barrier();
      }));
    });
  };
  const auto reduce_to = [](int root, stretto::Operator op) {
    return [=](Communicator& comm) { comm.reduce(std::array{1.0}, std::array{0.0}, op, root); };
  };
  const auto all_reduce = [](Communicator& comm) { comm.all_reduce(std::array{1.0}, sum); };
  expect({"call 301 (reduce)", "root is 0 on rank", "but 1 on rank 5"}, reduce_to(1, sum),
         reduce_to(0, sum));
  expect({"call 301", "operation is reduce on rank", "but all_reduce on rank 5"}, all_reduce,
         reduce_to(0, sum));
  on(equal_hosts(2, 2), [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"operator is sum", "average on rank 3"}, [&] {
      comm.all_reduce(std::array{1.0}, comm.rank() == 3 ? stretto::average : sum);
    }));
  });
}

TEST(Levels, ATimeoutNamesTheRankThatIsLate) {
  std::atomic<int> failed = 0;
  on(equal_hosts(2, 2), [&](Communicator& comm) {
    if (comm.rank() == 3) {
      while (failed < 3) std::this_thread::sleep_for(1ms);
      return;
    }
    // The others wait for ranks that have come, and are told by the one that waits for the late
    // one.
    if (comm.rank() == 2) comm.set_timeout(200ms);
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"rank 2 timed out", "(all_reduce): rank 3 has not"},
                           [&] { comm.all_reduce(std::array{1.0}, sum); }));
    ++failed;
  });
}

TEST(Levels, ARankThatHasLeftIsNamed) {
  on(equal_hosts(2, 3), [](Communicator& comm) {
    Communicator copy = comm.duplicate();
    comm.barrier();
    if (comm.rank() == 4) {
      const Communicator gone = std::move(copy);
    } else {
      EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 4 has left", "call 1 (all_reduce)"},
                             [&] { copy.all_reduce(std::array{1.0}, sum); }));
    }
    comm.barrier();
  });
}

TEST(Levels, ARankThatWaitsForItsCarrierSleepsWhereThatCanWakeIt) {
  std::atomic<int> naps = 0;
  on(equal_hosts(2, 2), [&](Communicator& comm) {
    if (comm.rank() == 1) naps_on_host = &naps;
    while (comm.rank() == 2 && naps == 0) std::this_thread::sleep_for(1ms);
    EXPECT_TRUE(passes(comm, {.count = 10}));
    naps_on_host = nullptr;
  });
}

}  // namespace
}  // namespace test
