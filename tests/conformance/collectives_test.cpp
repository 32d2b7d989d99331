#include <array>
#include <chrono>
#include <set>
#include <thread>

#include "collectives/schedules/algorithms.hpp"
#include "tests/support/trial.hpp"
#include "transports/shared/messages/rendezvous.hpp"
#include "transports/shared/team/direct.hpp"
#include "transports/shared/team/rounds.hpp"
#include "transports/shared/team/staged.hpp"

namespace test {
namespace {

using namespace stretto::detail;

struct Forced {
  const char* algorithm;
  std::vector<stretto_kind> kinds;  // those that it serves
};

class EachAlgorithm : public testing::TestWithParam<Forced> {
 protected:
  static stretto::Options options() { return {.algorithm = GetParam().algorithm}; }
  static bool is_named() { return GetParam().kinds != data_kinds(); }
};

INSTANTIATE_TEST_SUITE_P(
    Collectives, EachAlgorithm,
    testing::Values(
        Forced{"auto", data_kinds()}, Forced{"schedule", data_kinds()},
        Forced{"staged", data_kinds()},
        Forced{"binomial",
               {STRETTO_BCAST, STRETTO_SCATTER, STRETTO_GATHER, STRETTO_ALL_GATHER, STRETTO_REDUCE,
                STRETTO_ALL_REDUCE, STRETTO_SCATTER_V, STRETTO_GATHER_V}},
        Forced{"pipeline", {STRETTO_BCAST}},
        Forced{"direct_exchange",
               {STRETTO_SCATTER, STRETTO_GATHER, STRETTO_ALL_GATHER, STRETTO_ALL_TO_ALL,
                STRETTO_REDUCE, STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE}},
        Forced{"ring", {STRETTO_ALL_GATHER, STRETTO_ALL_GATHER_V}},
        Forced{"pairwise", {STRETTO_ALL_TO_ALL, STRETTO_ALL_TO_ALL_V}},
        Forced{"bruck", {STRETTO_ALL_TO_ALL}},
        Forced{"recursive_doubling", {STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE, STRETTO_SCAN}},
        Forced{"halving_doubling", {STRETTO_ALL_REDUCE}},
        Forced{"rails",
               {STRETTO_BCAST, STRETTO_REDUCE, STRETTO_ALL_GATHER, STRETTO_ALL_TO_ALL,
                STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE, STRETTO_SCAN, STRETTO_EXCLUSIVE_SCAN,
                STRETTO_ALL_GATHER_V, STRETTO_ALL_TO_ALL_V, STRETTO_REDUCE_SCATTER_V}}),
    [](const auto& parameter) { return parameter.param.algorithm; });

// A user's operator that tangles its operands shows any change of order.
TEST_P(EachAlgorithm, EveryRootAndShortLength) {
  on_sizes(
      one_to_nine(),
      [](Communicator& comm) {
        const auto size = static_cast<std::size_t>(comm.size());
        std::uint64_t seed = 0;
        for (const stretto_kind kind : GetParam().kinds) {
          for (int root = 0; root < (has_root(kind) ? comm.size() : 1); ++root) {
            for (const std::size_t count :
                 std::set<std::size_t>{0, 1, 2, size - 1, size, size + 1}) {
              for (const Placing placing : {Placing::apart, Placing::in_place}) {
                EXPECT_TRUE(passes(comm, {.kind = kind,
                                          .count = count,
                                          .type = STRETTO_OPAQUE,
                                          .op = user_op,
                                          .root = root,
                                          .placing = placing,
                                          .seed = ++seed / 2}));
              }
              if (is_named() && count != 0) {
                EXPECT_EQ(comm.last_algorithm(), GetParam().algorithm);
              }
            }
          }
        }
      },
      options());
}

TEST_P(EachAlgorithm, RandomCalls) {
  on_sizes(
      one_to_nine(),
      [](Communicator& comm) {
        const std::vector<stretto_kind>& kinds = GetParam().kinds;
        std::size_t made = 0;
        for (std::uint64_t seed = 1000UL * comm.size(); made < 6 * kinds.size() + 10; ++seed) {
          const Trial trial = random_trial(seed, comm.size(), 60000 / comm.size());
          if (std::find(kinds.begin(), kinds.end(), trial.kind) == kinds.end()) continue;
          EXPECT_TRUE(passes(comm, trial));
          ++made;
        }
      },
      options());
}

// Partial results travel wide, and are rounded once.
TEST_P(EachAlgorithm, HalfPrecisionAverage) {
  on_sizes(
      one_to_nine(),
      [](Communicator& comm) {
        for (const stretto_kind kind : GetParam().kinds) {
          EXPECT_TRUE(passes(
              comm, {kind, 77, STRETTO_BF16, is_scan(kind) ? stretto::sum : stretto::average}));
          EXPECT_TRUE(passes(comm, {kind, 77, STRETTO_F16, stretto::scaled_sum(0.3)}));
        }
      },
      options());
}

TEST_P(EachAlgorithm, LongerThanASegment) {
  on_ranks(
      3,
      [](Communicator& comm) {
        for (const stretto_kind kind : GetParam().kinds) {
          EXPECT_TRUE(passes(comm, {.kind = kind,
                                    .count = default_segment_bytes / sizeof(double) + 1,
                                    .type = STRETTO_F64,
                                    .root = 1,
                                    .placing = Placing::mixed,
                                    .seed = 3}));
        }
      },
      options());
}

/// Lengths of u64 one below, at and one above each size in bytes.
std::set<std::size_t> around(std::initializer_list<std::size_t> sizes) {
  std::set<std::size_t> counts;
  for (const std::size_t bytes : sizes) counts.insert({bytes / 8 - 1, bytes / 8, bytes / 8 + 1});
  return counts;
}

TEST(Collectives, AroundEachSharedMemoryThreshold) {
  on_sizes({2, 3, 9}, [](Communicator& comm) {
    const auto size = static_cast<std::size_t>(comm.size());
    const TeamSizes sizes = TeamSizes::of(Topology::of_this_host().caches, size);
    const std::size_t cell = sizes.cell;
    std::uint64_t seed = 0;
    for (const stretto_kind kind : data_kinds()) {
      std::set<std::size_t> counts = around({slot_payload_bytes / (size - 1), slot_payload_bytes,
                                             sizes.exchange / (size - 1), sizes.exchange, cell});
      if (size < 9)
        counts.merge(
            around({2 * cell, cell * size, direct_piece_bytes, sizes.short_call / (size - 1)}));
      for (const std::size_t count : counts) {
        ++seed;
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = count,
                                  .type = STRETTO_U64,
                                  .root = static_cast<int>(seed % size),
                                  .placing = static_cast<Placing>(mix(seed) % 3),
                                  .memory = static_cast<Memory>(mix(seed + 1) % 3),
                                  .seed = seed}));
      }
    }
  });
}

TEST(Collectives, EagerAtAnyLength) {
  on_sizes({2, 3},
           [](Communicator& comm) {
             for (std::uint64_t seed = 0; seed < 60; ++seed)
               EXPECT_TRUE(passes(comm, random_trial(seed, comm.size(), 60000)));
           },
           {.algorithm = "eager"});
}

// Ranks that only give run ahead, by as much as the slots and the arena let them.
TEST(Collectives, RootedCallsBackToBackInSmallTeamsAndThoseWithATree) {
  on_sizes({2, 3, MemberTree::largest_flat_team + 3}, [](Communicator& comm) {
    constexpr std::array kinds{STRETTO_BCAST, STRETTO_SCATTER, STRETTO_GATHER, STRETTO_REDUCE,
                               STRETTO_ALL_REDUCE};
    for (std::uint64_t call = 0; call < 300; ++call) {
      const std::uint64_t run = mix(call / 12);
      const std::size_t count = mix(call) % (run % 3 == 0 ? 20 : 40000 / comm.size());
      if (mix(call + comm.rank()) % 50 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(300));
      ASSERT_TRUE(passes(comm, {kinds[run / 3 % kinds.size()], count, STRETTO_I32, stretto::sum,
                                static_cast<int>(run / 15 % comm.size()), Placing::mixed,
                                Memory::ordinary, Mode::blocking, call}));
    }
  });
}

TEST(Collectives, EveryKindOfMemoryAndPlacing) {
  on_sizes({2, 4}, [](Communicator& comm) {
    for (const stretto_kind kind : data_kinds()) {
      for (unsigned choice = 0; choice < 9; ++choice) {
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = 6001,
                                  .type = STRETTO_OPAQUE,
                                  .op = user_op,
                                  .root = 1,
                                  .placing = static_cast<Placing>(choice % 3),
                                  .memory = static_cast<Memory>(choice / 3),
                                  .seed = choice}));
      }
    }
  });
}

TEST(Collectives, BroadcastAroundEachChunkFromEachRoot) {
  const std::size_t piece = default_segment_bytes / pipeline_pieces;
  for (const char* algorithm : {"auto", "pipeline"}) {
    on_ranks(3,
             [&](Communicator& comm) {
               for (const std::size_t count :
                    around({inbox_payload_bytes, pipe_piece_bytes,
                            TeamSizes::of(Topology::of_this_host().caches, 3).common_cell,
                            pipe_bytes, piece, 2 * piece, 3 * piece})) {
                 for (int root = 0; root < comm.size(); ++root) {
                   EXPECT_TRUE(passes(
                       comm,
                       {.kind = STRETTO_BCAST, .count = count, .type = STRETTO_U64, .root = root}));
                 }
               }
             },
             {.algorithm = algorithm});
  }
}

TEST(Collectives, AroundTheSegmentOfASchedule) {
  for (const char* algorithm : {"recursive_doubling", "halving_doubling", "direct_exchange"}) {
    on_ranks(2,
             [](Communicator& comm) {
               for (const std::size_t count :
                    around({default_segment_bytes / 2, default_segment_bytes})) {
                 EXPECT_TRUE(passes(comm, {.count = count, .type = STRETTO_U64}));
               }
             },
             {.algorithm = algorithm});
  }
}

TEST(Collectives, EveryLengthTo300) {
  on_sizes({2, 5}, [](Communicator& comm) {
    for (std::size_t count = 1; count <= 300; ++count) {
      EXPECT_TRUE(passes(comm, {.count = count, .seed = count}));
    }
  });
}

TEST(Collectives, RingInAnyOrder) {
  on_sizes(one_to_nine(),
           [](Communicator& comm) {
             for (const std::size_t count : {1, 2, 9, 1000, 70001}) {
               EXPECT_TRUE(
                   passes(comm, {.count = count, .type = STRETTO_I32, .placing = Placing::mixed}));
               EXPECT_EQ(comm.last_algorithm(), "ring");
             }
             EXPECT_TRUE(passes(comm, {.count = 100, .type = STRETTO_BF16, .op = stretto::max}));
             EXPECT_TRUE(passes(comm, {.count = 100, .type = STRETTO_OPAQUE, .op = user_op}));
             EXPECT_NE(comm.last_algorithm(), "ring");
           },
           {.algorithm = "ring", .order = stretto::Order::any});
}

TEST(Collectives, BarrierHoldsEveryoneForTheLastRank) {
  for (const char* algorithm : {"auto", "dissemination"}) {
    on_sizes({2, 3, 6},
             [](Communicator& comm) {
               const auto now = [] {
                 return std::chrono::steady_clock::now().time_since_epoch().count();
               };
               for (int late = 0; late < comm.size(); ++late) {
                 if (comm.rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(3));
                 std::array entered{now()};
                 comm.barrier();
                 const auto left = now();
                 comm.bcast(entered, late);
                 EXPECT_GE(left, entered[0]);
               }
             },
             {.algorithm = algorithm});
  }
}

// Roots do not wait, so this laps the ring of slots and fills inboxes.
TEST(Collectives, RootsMayRunAhead) {
  on_sizes({2, 3}, [](Communicator& comm) {
    for (int call = 0; call < 500; ++call) {
      const int root = call / 100 % comm.size();
      std::array value{comm.rank() == root ? call : -1};
      comm.bcast(value, root);
      EXPECT_EQ(value[0], call);
    }
    for (int call = 0; call < 500; ++call) {
      std::array value{call};
      comm.reduce(value, value, stretto::sum, 0);
      EXPECT_EQ(value[0], comm.rank() == 0 ? call * comm.size() : call);
    }
  });
}

}  // namespace
}  // namespace test
