#include "tests/parts/dice.hpp"
#include "tests/parts/fake_job.hpp"
#include "tests/support/ranks.hpp"

namespace stretto::detail {
namespace {

testing::AssertionResult has_failed_with(FakeRank& rank, ErrorCode code,
                                         const std::vector<std::string>& words) {
  return test::fails_with(code, words, [&] {
    if (rank.monitor.has_failed()) std::rethrow_exception(rank.monitor.hand_out_failure());
  });
}

TEST(Messenger, KeepsTheOrderOfEachSenderAndTagWheneverItIsPolled) {
  struct Flow {
    std::vector<FakeRank::Message*> sends;
    std::vector<FakeRank::Message*> receives;
  };
  test::Dice dice;
  FakeJob job;
  std::map<std::array<int, 3>, Flow> flows;
  for (int step = 0; step < 3000; ++step) {
    const int from = dice.below(FakeJob::size);
    const int to = dice.below(FakeJob::size);
    const int tag = dice.below(2);
    Flow& flow = flows[{from, to, tag}];
    if (dice.below(2) == 0) {
      const std::size_t padding = dice.below(20) == 0 ? FakeEndpoint::eager_bytes : 0;
      flow.sends.push_back(&job[from].send(to, tag, std::to_string(step).append(padding, '.')));
    } else {
      flow.receives.push_back(&job[to].receive(from, tag));
    }
    if (dice.below(4) == 0) job.poll(dice.below(FakeJob::size));
  }
  job.settle();
  for (const auto& [key, flow] : flows) {
    for (std::size_t i = 0; i < flow.receives.size(); ++i) {
      ASSERT_EQ(flow.receives[i]->is_pending, i >= flow.sends.size());
      if (i >= flow.sends.size()) continue;
      ASSERT_FALSE(flow.sends[i]->is_pending);
      ASSERT_TRUE(flow.receives[i]->text == flow.sends[i]->text);
    }
  }
}

TEST(Messenger, AWildcardTakesNoMessageOfACollective) {
  FakeJob job;
  const auto& any = job[0].receive(any_source, any_tag);
  job[1].send(0, 5, "collective", {.channel = Channel::collective, .signature = {}});
  job[2].send(0, 5, "user");
  job.settle();
  EXPECT_EQ(any.text, "user");
  EXPECT_EQ(any.peer, 2);
  EXPECT_EQ(job[0].receive(1, 5, Channel::collective).text, "collective");
}

TEST(Messenger, ACancelledReceiveLeavesItsMessageToTheNext) {
  FakeJob job;
  auto& cancelled = job[0].receive(1, 0);
  const auto& next = job[0].receive(1, 0);
  job[0].messenger.cancel(cancelled);
  job[1].send(0, 0, "text");
  job.settle();
  EXPECT_EQ(cancelled.text, "");
  EXPECT_EQ(next.text, "text");
}

TEST(Messenger, DropsWhatAStrangerSends) {
  FakeJob job;
  job[2].members = {{job[2].members[0], job[2].members[2]}, 1, false};
  job[2].send(0, 0, "from a rank that takes itself for rank 1");
  job.settle();
  EXPECT_EQ(job[0].messenger.find(any_source, any_tag), nullptr);
}

TEST(Messenger, SendsWaitBeyondTheAllowanceAndReadTheirCreditUnasked) {
  FakeJob job;
  const std::string text(FakeEndpoint::eager_bytes, 'x');
  const std::size_t promised = 4 * mib / text.size();
  for (int turn = 0; turn < 3; ++turn) {
    for (std::size_t i = 0; i < promised; ++i) ASSERT_FALSE(job[0].send(1, 0, text).is_pending);
    for (std::size_t i = 0; i < promised; ++i) job[1].receive(0, 0);
    job.poll(1);
  }
  for (std::size_t i = 0; i < 2 * promised; ++i) job[0].send(1, 0, text);
  EXPECT_TRUE(job[0].send(1, 0, text).is_pending);
}

TEST(Messenger, FindsAMessageThatItsCallLeftOver) {
  FakeJob job;
  job[1].call_with_root(0);
  job[1].send(0, 0, "", {.channel = Channel::collective, .signature = job[1].call_with_root(1)});
  job.settle();
  job[0].messenger.check_unclaimed(job[0].call_with_root(0).call);
  EXPECT_FALSE(job[0].monitor.has_failed());
  job[0].messenger.check_unclaimed(job[0].call_with_root(0).call);
  EXPECT_TRUE(has_failed_with(job[0], ErrorCode::mismatch, {"call 2", "root"}));
}

TEST(Monitor, TheFirstCauseReachesEveryRankOnce) {
  FakeJob job;
  job[1].monitor.abort("first");
  job[1].monitor.abort("second");
  job.settle();
  for (int rank = 0; rank < FakeJob::size; ++rank) {
    EXPECT_TRUE(has_failed_with(job[rank], ErrorCode::aborted, {"rank 1", "first"}));
    EXPECT_EQ(job[rank].failures_observed, 1);
  }
}

TEST(Monitor, AUsersMessageShowsThatEarlierCallsDiffered) {
  FakeJob job;
  job[0].call_with_root(0);
  job[2].call_with_root(0);
  job[1].call_with_root(1);
  job[0].call_with_root(0);  // being ahead is no mismatch
  job[2].send(0, 0, "");
  job.settle();
  EXPECT_FALSE(job[0].monitor.has_failed());
  job[1].send(0, 0, "");
  job.settle();
  EXPECT_NE(job[0].monitor.unreported_mismatch(), nullptr);
  EXPECT_EQ(job[2].monitor.unreported_mismatch(), nullptr) << "only its finder warns of it";
  EXPECT_TRUE(has_failed_with(job[0], ErrorCode::mismatch, {"call 1", "ranks 0 and 1"}));
  EXPECT_EQ(job[0].monitor.unreported_mismatch(), nullptr);
}

TEST(Monitor, AQueryShowsAMismatchBetweenRanksThatSendEachOtherNothing) {
  FakeJob job;
  job[1].call_with_root(0);
  job[0].monitor.query(job[0].call_with_root(1), std::array{1}, false);
  job.settle();
  EXPECT_TRUE(has_failed_with(job[0], ErrorCode::mismatch, {"call 1", "root"}));
}

TEST(Monitor, AQueryTellsWhoIsLateAndWhoHasLeft) {
  FakeJob job;
  job[0].call_with_root(0);
  job[1].call_with_root(0);
  job[2].fabric.detach(job[2].members[2].group, false);
  job[0].monitor.query(job[0].call_with_root(0), std::array{1, 2}, true);
  job.settle();
  const Clock::time_point later = Clock::now() + std::chrono::hours(1);
  EXPECT_EQ(job[0].monitor.heard()[1].position, 1U);
  EXPECT_FALSE(job[0].monitor.is_gone(1, later));
  EXPECT_TRUE(job[0].monitor.is_gone(2, later));
  EXPECT_FALSE(job[0].monitor.has_failed());
}

TEST(Monitor, ADeathFailsAllButADepartureOnlyWhatNeedsThatRank) {
  for (const int has_died : {0, 1}) {
    FakeJob job;
    const stretto_host& host = job.endpoint(0).host();
    host.lost(host.context, 2, has_died, has_died != 0 ? "killed" : nullptr);
    job[0].fabric.check_peers(Clock::now() + std::chrono::hours(1));
    EXPECT_EQ(job[0].monitor.has_failed(), has_died != 0);
    job[0].send(2, 0, "");
    job.settle();
    EXPECT_TRUE(has_failed_with(job[1], ErrorCode::peer_lost,
                                {has_died != 0 ? "rank 2 has died (killed)" : "rank 2 has left"}));
  }
}

TEST(Monitor, ABrokenTransportFailsEveryRankWithItsCause) {
  FakeJob job;
  job.endpoint(1).breakage = "the wire is cut";
  job.settle();
  for (int rank = 0; rank < FakeJob::size; ++rank) {
    EXPECT_TRUE(has_failed_with(job[rank], ErrorCode::system,
                                {"rank 1", "transport fake: the wire is cut"}));
  }
}

}  // namespace
}  // namespace stretto::detail
