#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "tests/support/trial.hpp"
#include "tests/support/types.hpp"
#include "transports/shared/team/tree.hpp"

namespace test {
namespace {

using stretto::run_threads;

/// The fewest ranks on one node whose long calls go along their tree.
constexpr int piped_team = 33;

TEST(Threads, RandomCallsInATreeOfThreeLevels) {
  using stretto::detail::MemberTree;
  on_ranks(2 + MemberTree::usually_joined * MemberTree::most_joined_at_once,
           [](Communicator& comm) {
             for (std::uint64_t seed = 0; seed < 30; ++seed)
               ASSERT_TRUE(passes(comm, random_trial(seed, comm.size(), 40)));
           });
}

// In a tree, partial results of every type travel between members, in bulletins and in pipes.
TEST(LargeTeam, EveryTypeAndOperatorIsReducedAlongATree) {
  on_ranks(
      piped_team,
      [](Communicator& comm) {
        constexpr std::array kinds{STRETTO_ALL_REDUCE, STRETTO_REDUCE, STRETTO_REDUCE_SCATTER};
        std::uint64_t seed = 0;
        for (const stretto_type type : all_types()) {
          for (const stretto::Operator op : operators_for(type)) {
            const stretto_kind kind = kinds[mix(++seed) % kinds.size()];
            const bool is_long = mix(seed) % 4 == 0;
            const std::size_t count = is_long ? (kind == STRETTO_REDUCE_SCATTER ? 130 : 4200) : 1;
            ASSERT_TRUE(passes(comm, {kind, count, type, op, static_cast<int>(seed % comm.size()),
                                      Placing::mixed, Memory::ordinary, Mode::blocking, seed}));
            EXPECT_EQ(comm.last_algorithm(), is_long ? "tree" : "eager");
          }
        }
      },
      {.transport = "shm"});
}

// Threads are not bound, so their team has no nodes to keep apart.
TEST(LargeTeam, IsDirectOnlyIfAllBuffersAreShared) {
  on_ranks(piped_team,
           [](Communicator& comm) {
             for (const stretto_kind kind : {STRETTO_ALL_REDUCE, STRETTO_BCAST}) {
               for (const Memory memory : {Memory::allocated, Memory::ordinary}) {
                 ASSERT_TRUE(passes(
                     comm, {.kind = kind, .count = 140000, .type = STRETTO_I32, .memory = memory}));
                 EXPECT_EQ(comm.last_algorithm(), memory == Memory::allocated ? "direct" : "tree");
               }
             }
           },
           {.transport = "shm"});
}

// Shares just over whole cache lines take the most room: here over a third of the root's arena,
// which follows from the cache. The root runs ahead of a reader that has arrived but not yet read.
TEST(Threads, AScatterToManyRanksSparesTheOneBefore) {
  const std::size_t l2 = stretto::detail::Topology::of_this_host().caches.l2_bytes();
  std::latch has_arrived(1);
  constexpr std::size_t share = 129;
  on_ranks(static_cast<int>(l2 / 16 / share) + 1, [&](Communicator& comm) {
    std::vector<char> earlier(l2 / 13);
    comm.bcast(earlier, 0);
    if (comm.rank() == 0) has_arrived.wait();
    std::vector<char> mine(share);
    for (char call = 1; call <= 2; ++call) {
      const std::vector<char> all(share * comm.size(), call);
      stretto::Request scatter = comm.async().scatter(all, mine, 0);
      if (comm.rank() == comm.size() / 7 && call == 1) {  // a leaf of the tree
        has_arrived.count_down();
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
      }
      scatter.wait();
      EXPECT_EQ(mine, std::vector<char>(share, call));
    }
  });
}

TEST(Threads, AnExceptionReleasesTheOthersAndReachesTheCaller) {
  std::atomic<int> released = 0;
  const auto body = [&](Communicator& comm) {
    std::vector<float> values(100000);
    std::array<int, 1> never{};
    if (comm.rank() == 2) throw std::out_of_range("the cause");
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 2", "the cause"}, [&] {
      comm.rank() == 0 ? void(comm.recv(never, 1)) : comm.all_reduce(values, stretto::sum);
    }));
    ++released;
    comm.barrier();
  };
  EXPECT_THROW(run_threads(4, body), std::out_of_range);
  EXPECT_EQ(released, 3);
}

// The sanitizers see it if a peer touches a buffer after its owner has unwound.
TEST(Threads, UnwindingWithRequestsInFlightFreesTheBuffersSafely) {
  for (int polls = 0; polls < 30; ++polls) {
    const auto body = [polls](Communicator& comm) {
      std::vector<float> values(2000000);
      const std::vector<float> outgoing(500000);
      std::vector<float> incoming(500000);
      const stretto::Request shift =
          comm.async().send_recv(outgoing, (comm.rank() + 1) % 3, incoming, stretto::any_source);
      stretto::Request sum = comm.async().all_reduce(values, stretto::sum);
      for (int poll = 0; poll < polls; ++poll) sum.test();
      if (comm.rank() == 1) throw 7;
      sum.wait();
    };
    EXPECT_THROW(run_threads(3, body), int);
  }
}

TEST(Threads, ARankThatReturnsEarlyIsNamed) {
  EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 1 has left", "call 1 (barrier)"}, [] {
    run_threads(3, [](Communicator& comm) {
      if (comm.rank() != 1) comm.barrier();
    });
  }));
}

TEST(LargeTeam, ARankThatIsAbsentFromATreeIsNamed) {
  for (const std::size_t count : {1, 100000}) {
    EXPECT_TRUE(fails_with(ErrorCode::peer_lost, {"rank 11 has left"}, [count] {
      run_threads(piped_team,
                  [count](Communicator& comm) {
                    std::vector<int> values(count);
                    if (comm.rank() != 11) comm.all_reduce(values, stretto::sum);
                  },
                  {.transport = "shm"});
    }));
  }
}

// The root's message follows each broadcast, and its receiver joins the broadcast only then.
TEST(LargeTeam, ARootNeverWaitsForItsTakersToBeginTheCall) {
  on_ranks(stretto::detail::MemberTree::largest_flat_team + 1, [](Communicator& comm) {
    for (int call = 0; call < 130; ++call) {
      std::array value{comm.rank() == 0 ? call : -1};
      std::array message{-1};
      if (comm.rank() == 1) comm.recv(message, 0);
      comm.bcast(value, 0);
      if (comm.rank() == 0) comm.send(value, 1);
      EXPECT_EQ(value[0], call);
    }
  });
}

TEST(Threads, CommunicatorsForTheCallersOwnThreads) {
  std::vector<Communicator> comms = stretto::make_thread_communicators(3);
  std::vector<std::jthread> threads;
  threads.reserve(comms.size());
  for (Communicator& comm : comms) {
    threads.emplace_back([&comm] {
      EXPECT_TRUE(passes(comm, {.count = 100000}));
      EXPECT_EQ(comm.transport(), "threads");
      EXPECT_EQ(comm.last_algorithm(), "direct");
    });
  }
}

TEST(Threads, OneThreadMayDriveEveryRank) {
  std::vector<Communicator> comms = stretto::make_thread_communicators(3);
  std::vector<std::vector<int>> values(3, std::vector<int>(100000, 2));
  std::vector<stretto::Request> requests;
  requests.reserve(comms.size());
  for (Communicator& comm : comms)
    requests.push_back(comm.async().all_reduce(values[comm.rank()], stretto::sum));
  for (stretto::Request& request : requests) request.wait();
  EXPECT_EQ(values, std::vector(3, std::vector<int>(100000, 6)));
}

TEST(Threads, MisuseIsRefused) {
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"size 0"}, [] { run_threads(0, {}); }));
  Communicator first = Communicator::world();
  const Communicator second = std::move(first);
  EXPECT_EQ(second.size(), 1);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"moved"}, [&] { first.barrier(); }));
}

TEST(Replicas, MatchTheReferenceForEveryTypeAndOperator) {
  std::uint64_t seed = 0;
  for (const stretto_type type : all_types()) {
    for (const stretto::Operator op : operators_for(type)) {
      const std::size_t count = ++seed % 4 == 0 ? 70001 : mix(seed) % 3000;
      std::vector<Bytes> replicas;
      while (replicas.size() <= seed % 7)
        replicas.push_back(random_elements(type, count, seed * 8 + replicas.size()));
      const Bytes expected = reference_reduce(type, op, replicas);
      with_type(type, [&]<class T>(T /*element*/) {
        std::vector<std::span<T>> views;
        views.reserve(replicas.size());
        for (Bytes& replica : replicas)
          views.emplace_back(reinterpret_cast<T*>(replica.data()), count);
        if constexpr (std::is_same_v<T, Triple>) {
          stretto::all_reduce_replicas(views, tangle);
        } else {
          stretto::all_reduce_replicas(views, op);
        }
      });
      for (const Bytes& replica : replicas)
        EXPECT_TRUE(replica == expected) << type << ' ' << op.code;
    }
  }
}

TEST(Replicas, MustBeAlikeAndApart) {
  std::vector<std::vector<int>> uneven{{1, 2}, {3}};
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"replica 1 has 1"},
                         [&] { stretto::all_reduce_replicas(uneven, stretto::sum); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"overlap"}, [&] {
    stretto::all_reduce_replicas(std::array{std::span(uneven[0]), std::span(uneven[0])},
                                 stretto::sum);
  }));
}

}  // namespace
}  // namespace test
