#include <gtest/gtest.h>

#include <array>
#include <set>

#include "tests/collectives/verifier.hpp"
#include "tests/support/kinds.hpp"
#include "tests/support/reference.hpp"

namespace test {
namespace {

using namespace stretto::detail;

Placement placed(int size, const std::function<int(int)>& host_of) {
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank) hosts[rank] = host_of(rank);
  return Placement(hosts);
}

/// One host; one rank a host; runs of 2, 4 and 3; interleaved; and at random.
constexpr int placement_styles = 7;

Placement in_style(int size, std::uint64_t style) {
  return placed(size, [=](int rank) {
    return std::array{0,
                      rank,
                      rank / 2,
                      rank / 4,
                      rank / 3,
                      rank % 3,
                      static_cast<int>(mix(rank / 2 * 131 + size) % 4)}[style % placement_styles];
  });
}

const Algorithm& algorithm_named(stretto_kind kind, std::string_view name) {
  const auto all = all_algorithms();
  return *std::find_if(all.begin(), all.end(), [&](const Algorithm& algorithm) {
    return algorithm.kind == kind && algorithm.name == name;
  });
}

void expect_right(const Algorithm& algorithm, const Placement& placement, Scenario scenario) {
  if (algorithm.kind == STRETTO_BARRIER) scenario.count = 0;
  const Shape shape = shape_for(scenario, 0, placement.size());
  if (!algorithm.applies({placement, shape, {}})) scenario.any_order = true;
  EXPECT_EQ(verify(algorithm, placement, scenario).fault, "")
      << algorithm.name << ", kind " << algorithm.kind << ", " << placement.size() << " ranks on "
      << placement.hosts() << " hosts, count " << scenario.count << ", root " << scenario.root
      << ", any order " << scenario.any_order << ", in place " << scenario.in_place;
}

/// The library's own choice, or one that the model would make only for long or very many blocks.
std::optional<Variant> some_variant(std::uint64_t seed) {
  if (mix(seed) % 4 == 0) return {};
  return Variant{1 + mix(seed + 1) % 4, static_cast<int>(mix(seed + 2) % 4), 2 << mix(seed + 3) % 3,
                 2 + static_cast<int>(mix(mix(seed)) % 3)};
}

bool has_blocks(stretto_kind kind) { return is_personal(kind) || collects(kind); }

/// Segments hold 16 partial results, so the longest count repeats them and leaves a tail.
void verify_all_variants(int size) {
  std::uint64_t seed = size;
  for (int style = 0; style < placement_styles; ++style) {
    const Placement placement = in_style(size, style);
    for (const Algorithm& algorithm : all_algorithms()) {
      for (int root = 0; root < (has_root(algorithm.kind) ? size : 1); ++root) {
        for (unsigned choice = 0; choice < 8; ++choice) {
          expect_right(algorithm, placement,
                       {algorithm.kind, choice < 4 ? 2U : 71U, root, choice % 2 == 1,
                        choice / 2 % 2 == 1, 64, some_variant(seed += 4)});
        }
      }
    }
  }
}

void verify_one_variant(const Algorithm& algorithm, int size, std::uint64_t seed) {
  const std::size_t count =
      has_blocks(algorithm.kind) || size > 130 ? 1 + seed % 2 : 1 + mix(seed) % (3UL * size);
  expect_right(
      algorithm, in_style(size, mix(seed + 1)),
      {algorithm.kind, count, has_root(algorithm.kind) ? static_cast<int>(mix(seed + 2) % size) : 0,
       mix(seed + 3) % 4 == 0, mix(seed + 4) % 2 == 0, 8UL * size, some_variant(seed + 5)});
}

TEST(Schedules, EveryVariantUpToNineRanks) {
  for (int size = 1; size <= 9; ++size) verify_all_variants(size);
}

TEST(Schedules, EveryAlgorithmUpTo130Ranks) {
  std::uint64_t seed = 0;
  for (int size = 10; size <= 130; ++size) {
    for (const Algorithm& algorithm : all_algorithms())
      verify_one_variant(algorithm, size, seed += 8);
  }
}

TEST(SlowSchedules, EveryAlgorithmOnHundredsOfRanks) {
  std::uint64_t seed = 0;
  for (const int size : {256, 383, 1025}) {
    for (const Algorithm& algorithm : all_algorithms())
      verify_one_variant(algorithm, size, seed += 8);
  }
}

// Where every rank has a step for every other, the schedules alone would take many gigabytes.
TEST(SlowSchedules, ThoseThatScaleOnThousandsOfRanks) {
  for (const int size : {3000, 4096}) {
    for (const Algorithm& algorithm : all_algorithms()) {
      const std::string_view name = algorithm.name;
      const bool is_quadratic =
          (collects(algorithm.kind) && !has_root(algorithm.kind) && name != "binomial") ||
          (is_personal(algorithm.kind) && reduces(algorithm.kind)) || name == "ring";
      if (is_quadratic) continue;
      const int root = has_root(algorithm.kind) ? size - 2 : 0;
      expect_right(algorithm, in_style(size, size == 4096 ? 3 : 4),
                   {algorithm.kind, 1, root, false, false, 65536});
    }
  }
}

Step& first_step(Schedule& schedule, Action action) {
  return *std::find_if(schedule.steps.begin(), schedule.steps.end(),
                       [action](const Step& step) { return step.action == action; });
}

TEST(Schedules, TheVerifierCatchesPlantedFaults) {
  const auto fault_after = [](const std::function<void(Schedule&, Schedule&)>& plant) {
    return verify(algorithm_named(STRETTO_ALL_REDUCE, "recursive_doubling"), in_style(4, 0),
                  {STRETTO_ALL_REDUCE, 4},
                  [&](std::vector<Schedule>& all) { plant(all[0], all[1]); })
        .fault;
  };
  EXPECT_EQ(fault_after([](Schedule&, Schedule&) {}), "");
  EXPECT_EQ(fault_after([](Schedule& a, Schedule&) { std::swap(a.sources[0], a.sources[1]); }),
            "an output is wrong");
  EXPECT_EQ(
      fault_after([](Schedule& a, Schedule&) { first_step(a, Action::send).length.count = 3; }),
      "lengths differ");
  EXPECT_EQ(fault_after([](Schedule& a, Schedule&) { first_step(a, Action::send).peer = 3; }),
            "deadlock");
  EXPECT_EQ(
      fault_after([](Schedule& a, Schedule&) { first_step(a, Action::send).region.offset += 2; }),
      "out of bounds");
  EXPECT_EQ(fault_after([](Schedule& a, Schedule&) {
              first_step(a, Action::receive).region.area = Area::input;
            }),
            "the input is written");
  EXPECT_EQ(fault_after([](Schedule& a, Schedule&) {
              std::swap(first_step(a, Action::wait), first_step(a, Action::reduce));
            }),
            "memory in flight is used");
  EXPECT_EQ(fault_after([](Schedule& a, Schedule&) {
              Region& sum = first_step(a, Action::reduce).region;
              sum = {sum.offset, 2};
            }),
            "an operand is missing, or already rounded");
  // Both wait for their send before they receive, which works only while sends are buffered.
  EXPECT_EQ(fault_after([](Schedule& a, Schedule& b) {
              for (Schedule* one : {&a, &b})
                std::rotate(one->steps.begin(), one->steps.begin() + 1, one->steps.begin() + 3);
            }),
            "deadlock");
  const Tamper stop_early = [](std::vector<Schedule>& all) {
    for (Schedule& one : all) one.loops[0].end_step = 3;
  };
  EXPECT_EQ(verify(all_algorithms()[0], in_style(4, 0), {STRETTO_BARRIER, 0}, stop_early).fault,
            "a rank left the barrier early");
}

constexpr LinkModel network{5e-6, 5e9};

/// The most that leaves one host when the library chooses, in messages of `count` stored elements.
double traffic(const Placement& placement, Scenario scenario) {
  const Shape shape = shape_for(scenario, 0, placement.size());
  scenario.segment_bytes = default_segment_bytes;
  const Verdict verdict =
      verify(select_algorithm({placement, shape, network}), placement, scenario);
  EXPECT_EQ(verdict.fault, "");
  return static_cast<double>(
             *std::max_element(verdict.bytes_out.begin(), verdict.bytes_out.end())) /
         static_cast<double>(2 * scenario.count);
}

// A partial result is twice as long as the message here.
TEST(Schedules, TheChoiceSendsOnePartialResultForEachSubtree) {
  const Placement regular = placed(8, [](int rank) { return rank / 4; });
  const Placement uneven = placed(8, [](int rank) { return rank < 6 ? 0 : 1; });
  const Placement interleaved = placed(8, [](int rank) { return rank % 2; });
  for (const std::size_t count : {16, 4096, 262144}) {
    EXPECT_LE(traffic(regular, {STRETTO_ALL_REDUCE, count}), 2);
    EXPECT_LE(traffic(regular, {STRETTO_REDUCE, count, 5}), 2);
    EXPECT_LE(traffic(interleaved, {STRETTO_ALL_REDUCE, count, 0, true}), 2);
    EXPECT_LE(traffic(uneven, {STRETTO_REDUCE, count, 7}), 4);
    EXPECT_LE(traffic(interleaved, {STRETTO_BCAST, count, 3}), 1);
    EXPECT_LE(traffic(interleaved, {STRETTO_ALL_GATHER, count / 8}), 4);
  }
}

TEST(Schedules, ScratchAndStepsDoNotGrowWithTheMessage) {
  for (int style = 0; style < placement_styles; ++style) {
    const Placement placement = in_style(12, style);
    for (const Algorithm& algorithm : all_algorithms()) {
      for (int rank = 0; rank < placement.size(); ++rank) {
        const Shape shape =
            shape_for({algorithm.kind, std::size_t{1} << 40, 0, true, true}, rank, 12);
        const Problem problem{placement, shape, network};
        if (!algorithm.applies(problem)) continue;
        const Schedule schedule = build_schedule(algorithm, problem, rank);
        EXPECT_LE(schedule.scratch_bytes, 4 * default_segment_bytes)
            << algorithm.name << algorithm.kind;
        EXPECT_LE(schedule.steps.size(), 1500U) << algorithm.name;
      }
    }
  }
}

int peers_in(const Schedule& schedule) {
  std::set<int> peers;
  for (const Step& step : schedule.steps) {
    if (step.action == Action::send || step.action == Action::receive) peers.insert(step.peer);
  }
  return static_cast<int>(peers.size());
}

TEST(Schedules, OnLargeHostsNoRankHasAMessageForEveryOther) {
  for (const int crowd : {48, 96, 192}) {
    const Placement placement = placed(3072, [=](int rank) { return rank / crowd; });
    for (const auto& [kind, count] : {std::pair{STRETTO_ALL_REDUCE, 2048},
                                      {STRETTO_ALL_REDUCE, 1 << 19},
                                      {STRETTO_REDUCE_SCATTER, 128},
                                      {STRETTO_REDUCE_SCATTER, 1 << 20},
                                      {STRETTO_ALL_GATHER, 16},
                                      {STRETTO_ALL_TO_ALL, 16},
                                      {STRETTO_ALL_TO_ALL, 1 << 20},
                                      {STRETTO_SCAN, 1 << 20},
                                      {STRETTO_SCATTER_V, 16},
                                      {STRETTO_GATHER_V, 16},
                                      {STRETTO_ALL_GATHER_V, 16},
                                      {STRETTO_ALL_TO_ALL_V, 4},
                                      {STRETTO_REDUCE_SCATTER_V, 128}}) {
      const int rank = 1000;
      const Shape shape = shape_for({kind, static_cast<std::size_t>(count), rank}, rank, 3072);
      const Problem problem{placement, shape, network};
      const Schedule schedule = build_schedule(select_algorithm(problem), problem, rank);
      EXPECT_LE(peers_in(schedule), crowd + 80)
          << schedule.algorithm << ", kind " << kind << ", " << crowd << " ranks a host";
    }
  }
}

TEST(Schedules, APrimeNumberOfHostsMakesNoWideStage) {
  for (const int hosts : {127, 509, 1021}) {
    for (const int crowd : {1, 6}) {
      const Placement placement = placed(hosts * crowd, [=](int rank) { return rank / crowd; });
      const Shape shape{STRETTO_ALL_REDUCE, 1 << 16, 0, 4, 4};
      for (int rank = 0; rank < placement.size(); rank += 97) {
        const Algorithm& rails = algorithm_named(shape.kind, "rails");
        EXPECT_LE(peers_in(build_schedule(rails, {placement, shape, network}, rank)), 60) << hosts;
      }
    }
  }
}

// More than 12 hosts, or 6 ranks on one, take several stages.
TEST(Schedules, RailsKeepTheOrderOnAnyHosts) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const int hosts = std::array{11, 13, 18, 29, 5}[seed % 5];
    std::vector<int> labels;
    for (int host = 0; host < hosts; ++host)
      labels.insert(labels.end(), 1 + mix(seed * 32 + host) % (hosts == 5 ? 31 : 5), host);
    const auto size = static_cast<int>(labels.size());
    const int crowd = 100 / hosts;
    const Placement placement = seed % 4 == 0 ? placed(size, [=](int rank) { return rank % hosts; })
                                : seed % 4 == 1
                                    ? placed(hosts * crowd, [=](int rank) { return rank / crowd; })
                                    : Placement(labels);
    for (const Algorithm& algorithm : all_algorithms()) {
      if (algorithm.name == std::string_view("rails")) {
        expect_right(algorithm, placement,
                     {algorithm.kind, has_blocks(algorithm.kind) ? 5U : 301U,
                      has_root(algorithm.kind) ? placement.size() - 3 : 0, seed % 7 == 0,
                      seed % 3 == 0, 1024, some_variant(4 * seed)});
      }
    }
  }
}

// One rank expects one element less of one block. Whichever it is, some rank objects before any
// acts on it.
TEST(Schedules, CountsThatTravelAsDataAreCheckedPairByPair) {
  const Placement placement = in_style(7, 4);
  int mismatches = 0;
  for (const Algorithm& algorithm : all_algorithms()) {
    const std::string_view name = algorithm.name;
    if (!kind_of(algorithm.kind).has(Kind::variable) || (name != "rails" && name != "binomial"))
      continue;
    const Scenario scenario{algorithm.kind, 40, 2};
    for (int odd = 0; odd < 7 * 7; ++odd) {
      const int rank = odd / 7;
      Shape shape = shape_for(scenario, rank, 7);
      std::vector<Block>& blocks = collects(shape.kind) ? shape.output_blocks : shape.input_blocks;
      if (blocks.empty() || odd % 7 == rank || blocks[odd % 7].count == 0) continue;
      --blocks[odd % 7].count;
      const Tamper plant = [&](std::vector<Schedule>& all) {
        all[rank] = build_schedule(algorithm, {placement, shape, network, 64}, rank);
      };
      EXPECT_EQ(verify(algorithm, placement, scenario, plant).fault, "counts differ")
          << "kind " << algorithm.kind << ", rank " << rank << ", block " << odd % 7;
      ++mismatches;
    }
  }
  EXPECT_GT(mismatches, 100);
}

TEST(Schedules, TheModelTradesStepsForBytesAsMessagesGrow) {
  const auto choice = [](stretto_kind kind, int size, std::size_t count) -> std::string {
    return select_algorithm({in_style(size, 1), {kind, count, 0, 4, 4}, network}).name;
  };
  EXPECT_EQ(choice(STRETTO_ALL_REDUCE, 64, 16), "recursive_doubling");
  EXPECT_EQ(choice(STRETTO_ALL_REDUCE, 64, 1 << 24), "halving_doubling");
  EXPECT_EQ(choice(STRETTO_ALL_REDUCE, 6, 1 << 24), "direct_exchange");
  EXPECT_EQ(choice(STRETTO_BCAST, 4, 16), "binomial");
  EXPECT_EQ(choice(STRETTO_BCAST, 64, 16), "rails");
  EXPECT_EQ(choice(STRETTO_BCAST, 64, 1 << 24), "pipeline");
  EXPECT_EQ(choice(STRETTO_ALL_TO_ALL, 256, 1), "bruck");
  EXPECT_EQ(choice(STRETTO_ALL_TO_ALL, 256, 1 << 20), "pairwise");
}

}  // namespace
}  // namespace test
