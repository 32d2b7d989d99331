// The PyTorch backend's tally, which needs neither torch nor a GPU.
#include "bindings/python/torch/tally.hpp"

#include <gtest/gtest.h>

#include <barrier>
#include <functional>
#include <random>
#include <vector>

namespace {

using stretto::pytorch::Tally;
using Answer = Tally::Answer;

constexpr int tallied_ranks = 3;
constexpr double no_limit = 0;

/// `meet` stands for a wait for the GPU, during which a rank does nothing for its peers.
void with_tallies(
    const std::function<void(Tally&, int rank, const std::function<void()>& meet)>& body) {
  std::array<stretto_comm*, tallied_ranks> comms{};
  ASSERT_EQ(stretto_make_thread_comms(tallied_ranks, nullptr, comms.data()), STRETTO_OK);
  std::barrier all(tallied_ranks);
  std::vector<std::jthread> threads;
  threads.reserve(tallied_ranks);
  for (int rank = 0; rank < tallied_ranks; ++rank) {
    threads.emplace_back([&, rank] {
      Tally tally(comms.at(rank));
      body(tally, rank, [&] { all.arrive_and_wait(); });
      all.arrive_and_wait();
    });
  }
}

TEST(Tally, ARankOnTheHostLearnsWhetherAnyOtherHasEnqueued) {
  with_tallies([](Tally& tally, int rank, const auto& meet) {
    std::mt19937 random(7);
    for (int call = 0; call < 60; ++call) {
      constexpr unsigned all = (1U << tallied_ranks) - 1;
      const std::array<unsigned, 4> choices{0, 0, all, static_cast<unsigned>(random()) & all};
      const unsigned enqueuing = choices.at(random() % choices.size());
      const int tries = random() % 8 == 0 && rank == 1 ? 2 : 1;  // as after a refused call
      for (int i = 0; i < tries && (enqueuing >> rank & 1U) == 0; ++i) {
        EXPECT_EQ(tally.ask(no_limit), enqueuing == 0 ? Answer::all_on_host : Answer::some_enqueued)
            << "call " << call;
      }
      tally.count_call();
      if (random() % 3 == 0) meet();
    }
  });
}

TEST(Tally, ReplaysOnSomeRanksAreNotTakenForMissedCalls) {
  with_tallies([](Tally& tally, int rank, const auto& meet) {
    if (rank == 0) tally.note_capture();
    for (int step = 0; step < 3; ++step) {
      if (rank != 0) tally.count_call();
      meet();
      EXPECT_EQ(tally.ask(no_limit), Answer::all_on_host);
      tally.count_call();
    }
  });
}

TEST(Tally, ALateRankIsNamed) {
  with_tallies([](Tally& tally, int rank, const auto&) {
    if (rank != 0) return;
    EXPECT_EQ(tally.ask(0.2), Answer::timed_out);
    EXPECT_NE(std::string(stretto_last_error()).find("ranks 1"), std::string::npos)
        << stretto_last_error();
  });
}

TEST(Tally, AnAbortLeavesTheErrorToTheCall) {
  with_tallies([](Tally& tally, int rank, const auto&) {
    if (rank == 0) return tally.abort("a test");
    EXPECT_EQ(tally.ask(no_limit), Answer::all_on_host);
  });
}

}  // namespace
