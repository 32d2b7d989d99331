#include <gtest/gtest.h>

#include <random>

#include "tests/traffic/calls.hpp"

namespace traffic {
namespace {

using stretto::detail::kib;
using stretto::detail::mib;
using stretto::detail::Topology;

constexpr std::array bound_mappings{Mapping::by_core, Mapping::by_socket, Mapping::shuffled};

RankPlace place_of_range(const Topology& topology, int first, int end) {
  cpu_set_t cpus{};
  for (int cpu = first; cpu < end; ++cpu) CPU_SET(cpu, &cpus);
  return topology.place_of(cpus);
}

TEST(Topology, GivesCachesAndWhatABindingStaysWithin) {
  const Topology topology = synthetic_topology(two_epycs);
  EXPECT_EQ(topology.caches.l1_bytes(), 32 * kib);
  EXPECT_EQ(topology.caches.l2_bytes(), mib);
  EXPECT_EQ(topology.caches.streaming_bytes(), 8 * mib);
  EXPECT_TRUE(topology.has_several_nodes);
  constexpr std::int16_t anywhere = RankPlace::anywhere;
  EXPECT_EQ(place_of_range(topology, 191, 192), (RankPlace{1, 7, 23}));
  EXPECT_EQ(place_of_range(topology, 32, 40), (RankPlace{0, 1, 4}));
  EXPECT_EQ(place_of_range(topology, 24, 48), (RankPlace{0, 1, anywhere}));
  EXPECT_EQ(place_of_range(topology, 96, 192), (RankPlace{1, anywhere, anywhere}));
  EXPECT_EQ(place_of_range(topology, 0, 192), RankPlace{});
  EXPECT_EQ(place_of_range(topology, 500, 501), RankPlace{});
}

TEST(Topology, AHostMayReportNoCachesOrSockets) {
  const Topology topology = synthetic_topology("core:4 pu:1");
  EXPECT_EQ(topology.caches.l2_bytes(), 256 * kib);
  EXPECT_FALSE(topology.has_several_nodes);
  EXPECT_EQ(place_of_range(topology, 2, 3),
            (RankPlace{RankPlace::anywhere, 0, RankPlace::anywhere}));
}

// With no tree, each writes its slot and reads every other's: P lines a rank, in one step.
TEST(Recorder, CountsWhatASmallTeamIsKnownToDo) {
  Host host({.ranks = 8});
  make_calls(host, {}, 60);
  const Counts counts = make_calls(host, {}).counts;
  EXPECT_EQ(counts.moves, 8U * 8);
  EXPECT_EQ(counts.between_sockets, 8U * 2);
  EXPECT_EQ(counts.bytes_between_sockets, 8U * 64);
  EXPECT_EQ(counts.longest_chain, 1U);
}

TEST(Traffic, AShortAllReduceMovesFewLinesWhereverRanksAre) {
  for (const int ranks : {16, 48, 96, 192}) {
    for (const Mapping mapping : bound_mappings) {
      SCOPED_TRACE(testing::Message() << ranks << " ranks, mapping " << static_cast<int>(mapping));
      Host host({.ranks = ranks, .mapping = mapping});
      const Counts counts = make_warm_calls(host, {}).counts;
      EXPECT_LE(counts.moves, 4U * ranks);
      EXPECT_LE(counts.between_sockets, mapping == Mapping::by_core ? 4U : 4U + ranks / 8);
      EXPECT_LE(counts.longest_chain, 8U);
      EXPECT_EQ(counts.remote_writes, 0U);
    }
  }
}

TEST(Traffic, ARunOfShortCallsWithARootIsLinearToo) {
  constexpr int calls = 60;
  Host host({.ranks = 96});
  EXPECT_LE(make_warm_calls(host, {.kind = STRETTO_BCAST}, calls).counts.moves, 2U * 96 * calls);
  for (const stretto_kind kind : {STRETTO_REDUCE, STRETTO_GATHER})
    EXPECT_LE(make_warm_calls(host, {.kind = kind, .root = 70}).counts.moves, 5U * 96);
}

TEST(Traffic, ALongAllReduceCrossesSocketsHardlyMoreThanItMust) {
  for (const Setting& setting :
       {Setting{}, Setting{.ranks = 16}, Setting{.ranks = 48, .mapping = Mapping::by_socket},
        Setting{.ranks = 48, .mapping = Mapping::by_socket, .any_order = true},
        Setting{
            .topology = "pack:4 numa:1 l3:1 pu:8", .ranks = 31, .mapping = Mapping::shuffled}}) {
    Host host(setting);
    constexpr std::size_t bytes = 48 * kib;
    const Counts counts = make_warm_calls(host, {.bytes = bytes, .is_in_place = true}).counts;
    const std::size_t least = least_bytes_between_sockets(host, bytes);
    EXPECT_GE(counts.bytes_between_sockets, least) << setting.ranks;
    EXPECT_LE(counts.bytes_between_sockets, least * 11 / 10) << setting.ranks;
    EXPECT_EQ(counts.remote_writes, 0U);
  }
}

TEST(Traffic, PiecesStayLongInALargeTeam) {
  Host host({});
  EXPECT_GE(make_calls(host, {.bytes = 512 * kib, .is_in_place = true}).longest_piece_bytes,
            16 * kib);
}

TEST(Traffic, CountsRepeatExactly) {
  const auto count = [] {
    Host host({.ranks = 40, .mapping = Mapping::shuffled, .seed = 3});
    const Counts counts = make_warm_calls(host, {.bytes = 50000}).counts;
    return std::tuple(counts.moves, counts.between_nodes, counts.longest_chain);
  };
  EXPECT_EQ(count(), count());
}

TEST(Placements, RandomCallsKeepTheOrder) {
  constexpr std::array topologies{two_epycs, "pack:3 numa:2 l3:2 pu:5", "pack:1 l3:1 pu:64",
                                  "pack:2 l3:1 numa:2 pu:14"};
  constexpr std::array kinds{STRETTO_BCAST,          STRETTO_SCATTER,    STRETTO_GATHER,
                             STRETTO_ALL_GATHER,     STRETTO_ALL_TO_ALL, STRETTO_REDUCE,
                             STRETTO_REDUCE_SCATTER, STRETTO_ALL_REDUCE, STRETTO_SCAN};
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
    const int ranks = 9 + below(28);
    Host host(
        {topologies[seed / 3], ranks, static_cast<Mapping>(seed % 4), below(4) == 0, 64, seed});
    for (int turn = 0; turn < 18; ++turn) {
      const stretto_kind kind = kinds[turn % kinds.size()];
      const bool is_one_block =
          kind == STRETTO_BCAST || kind == STRETTO_REDUCE || kind == STRETTO_ALL_REDUCE;
      const int long_words = kind == STRETTO_SCAN ? 64 : is_one_block ? 140000 : 10000;
      const std::size_t words =
          1 + below(turn % 2 == 0 ? 1U << below(7) : 1 + (long_words >> below(8)));
      EXPECT_NO_THROW(
          make_calls(host, {kind, 4 * words, below(ranks), nullptr, below(2) == 0, below(2) == 0}));
    }
  }
}

TEST(Placements, RunsOfCallsThatOnlyGoUpTheTreeOverwriteNothing) {
  Host host({.ranks = 20, .mapping = Mapping::shuffled});
  for (const stretto_kind kind : {STRETTO_REDUCE, STRETTO_GATHER, STRETTO_BCAST, STRETTO_REDUCE})
    EXPECT_NO_THROW(make_calls(host, {.kind = kind, .root = 3 * static_cast<int>(kind)}, 60));
}

TEST(Placements, ACallThatDiffersIsFoundAnywhereInTheTree) {
  for (int odd_rank = 0; odd_rank < 20; ++odd_rank) {
    Host host({.ranks = 20, .mapping = Mapping::by_socket});
    int reports = 0;
    host.run([&](int rank) {
      // The odd rank's broadcast needs no peer, so it never joins the others in the tree.
      stretto_collective call{};
      call.signature.kind = rank == odd_rank ? STRETTO_BCAST : STRETTO_BARRIER;
      call.signature.root = odd_rank;
      stretto_report report{};
      const stretto_result result = host.call(rank, call, report);
      if (rank != odd_rank) {
        EXPECT_TRUE(result == STRETTO_REVOKED ||
                    (result == STRETTO_DIFFERS && report.peer == odd_rank));
      }
      reports += result == STRETTO_DIFFERS ? 1 : 0;
    });
    EXPECT_GE(reports, 1);
  }
}

}  // namespace
}  // namespace traffic
