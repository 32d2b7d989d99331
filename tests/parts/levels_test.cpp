// Collectives on two levels. The ranks are threads, whose transport is made to see several hosts.
#include <atomic>
#include <mutex>
#include <thread>

#include "collectives/setup/modules.hpp"
#include "tests/parts/dice.hpp"
#include "tests/support/trial.hpp"
#include "transports/threads/threads.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::sum;
using stretto::detail::threads_transport;
using Hosts = std::vector<int>;  // of each rank

Hosts hosts_now;
std::atomic<int> rank_that_cannot_open = -1;

/// The calls that the teams of one transport have been given.
struct Log {
  std::mutex mutex;
  std::vector<stretto_signature> calls;

  std::vector<stretto_signature> take() {
    const std::scoped_lock lock(mutex);
    return std::exchange(calls, {});
  }
};
Log on_hosts;
Log on_switch;

template <Log& Calls>
stretto_team_routine prepare_and_log(void* team, const stretto_collective* call) {
  const std::scoped_lock lock(Calls.mutex);
  Calls.calls.push_back(call->signature);
  return threads_transport().team_prepare(team, call);
}

/// A plugin that is the threads transport, until it is changed.
stretto_transport& make_plugin(const char* name) {
  const auto get = reinterpret_cast<decltype(&stretto_transport_table)>(
      stretto::detail::module_symbol(name, "stretto_transport_table"));
  stretto_transport& table = const_cast<stretto_transport&>(*get()) = threads_transport();
  table.name = name;
  return table;
}

/// `hosts` joins the ranks of each host, and `wire` and `switch` join the hosts.
void make_plugins() {
  stretto_transport& hosts = make_plugin("hosts");
  hosts.island = [](void*, int rank) {
    return static_cast<int>(std::ranges::find(hosts_now, hosts_now[rank]) - hosts_now.begin());
  };
  hosts.team_prepare = prepare_and_log<on_hosts>;
  hosts.team_open = [](void* endpoint, const stretto_roster* roster, const int* members,
                       void** team) {
    return members[roster->rank] == rank_that_cannot_open
               ? STRETTO_FAILED
               : threads_transport().team_open(endpoint, roster, members, team);
  };
  stretto_transport& wire = make_plugin("wire");
  wire.team_open = nullptr;
  wire.latency_seconds = 2e-6;
  wire.bytes_per_second = 1e9;
  make_plugin("switch").team_prepare = prepare_and_log<on_switch>;
}

void on(const Hosts& hosts, const Body& body, stretto::Options options = {}) {
  static std::once_flag once;
  std::call_once(once, make_plugins);
  hosts_now = hosts;
  on_hosts.take();
  on_switch.take();
  if (!options.transport) options.transport = "hosts+wire";
  SCOPED_TRACE("hosts " + testing::PrintToString(hosts));
  stretto::run_threads(static_cast<int>(hosts.size()), body, options);
}

Hosts blocks_of(const std::vector<int>& sizes) {
  Hosts hosts;
  for (std::size_t host = 0; host < sizes.size(); ++host)
    hosts.insert(hosts.end(), sizes[host], static_cast<int>(host));
  return hosts;
}

Hosts equal_hosts(int hosts, int each) { return blocks_of(std::vector<int>(hosts, each)); }

const std::vector<stretto_kind> fixed_kinds{
    STRETTO_BCAST,      STRETTO_SCATTER, STRETTO_GATHER,         STRETTO_ALL_GATHER,
    STRETTO_ALL_TO_ALL, STRETTO_REDUCE,  STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE};

Body random_calls(std::uint64_t seed, int calls, std::size_t longest) {
  return [=](Communicator& comm) {
    for (int call = 0; call < calls; ++call) {
      Trial trial = random_trial(1000 * seed + call, comm.size(), longest);
      if (!is_scan(trial.kind)) trial.kind = fixed_kinds[call % fixed_kinds.size()];
      ASSERT_TRUE(passes(comm, trial)) << "hosts " << testing::PrintToString(hosts_now);
    }
  };
}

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

TEST(Switch, ReducesOneValueOfFullWidthFromEachHost) {
  const auto body = [](Communicator& comm) {
    EXPECT_TRUE(passes(comm, {.count = 5000, .type = STRETTO_BF16, .op = stretto::average}));
  };
  on(equal_hosts(3, 2), body, {.transport = "hosts+switch"});
  const std::vector<stretto_signature> calls = on_switch.take();
  EXPECT_EQ(calls.size(), 3);
  for (const stretto_signature& call : calls) {
    EXPECT_EQ(call.kind, STRETTO_ALL_REDUCE);
    EXPECT_EQ(call.type, STRETTO_F32);
    EXPECT_EQ(call.op, STRETTO_SUM);
  }
}

TEST(Switch, IsGivenAReductionThatWouldChangeBitsOnlyInAnyOrder) {
  on(equal_hosts(2, 3), [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 100})); },
     {.transport = "hosts+switch"});
  EXPECT_TRUE(on_switch.take().empty());
  const auto body = [](Communicator& comm) {
    std::vector values(100, static_cast<float>(comm.rank()));
    comm.all_reduce(values, stretto::average);
    EXPECT_EQ(values, std::vector(100, 2.5F));
  };
  on(equal_hosts(2, 3), body, {.transport = "hosts+switch", .order = stretto::Order::any});
  EXPECT_EQ(on_switch.take().size(), 2);
}

TEST(Switch, GivesThePromisedBitsOnAnyPlacement) {
  std::uint64_t seed = 0;
  for (const Hosts& hosts :
       {equal_hosts(5, 2), blocks_of({2, 1}), blocks_of({4, 2}), {0, 1, 1, 0, 2}}) {
    on(hosts, random_calls(++seed, 64, 3000), {.transport = "hosts+switch"});
    EXPECT_FALSE(on_switch.take().empty());
  }
  // This one knows only the public header, and declines all but all_reduce.
  on(equal_hosts(3, 2), random_calls(++seed, 64, 3000), {.transport = "hosts+quads"});
}

TEST(Switch, AMismatchBetweenHostsShowsTheCallersTypes) {
  const auto body = [](Communicator& comm) {
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"type is f16 on rank 0 but bf16 on rank 2"}, [&] {
      comm.rank() < 2 ? comm.all_reduce(std::array<stretto::f16, 4>{}, sum)
                      : comm.all_reduce(std::array<stretto::bf16, 4>{}, sum);
    }));
  };
  on(equal_hosts(2, 2), body, {.transport = "hosts+switch"});
}

}  // namespace
}  // namespace test
