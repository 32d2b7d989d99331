// Mismatches in which every rank only gives, so that the call itself need not notice.
#include <array>

#include "tests/support/processes.hpp"
#include "tests/transports/milestone.hpp"
#include "tests/transports/transcript.hpp"

namespace test {
namespace {

void name_two_roots(Communicator& comm) { comm.bcast(std::array{comm.rank()}, comm.rank()); }

void name_no_root(Communicator& comm) {
  comm.reduce(std::array{1}, std::array{0}, stretto::sum, 1 - comm.rank());
}

class QuietMismatch
    : public testing::TestWithParam<std::tuple<void (*)(Communicator&), const char*>> {
 protected:
  static void disagree(Communicator& comm) { std::get<0>(GetParam())(comm); }
  static stretto::Options options() { return {.algorithm = std::get<1>(GetParam())}; }

  static void expect_report(const Body& calls) {
    const Milestone reported;
    Job(2).run(
        [&](Communicator& comm) {
          EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"call 1", "root is"}, [&] { calls(comm); }));
          reported.reach_and_await(2);
        },
        0, options());
  }
};

INSTANTIATE_TEST_SUITE_P(Roots, QuietMismatch,
                         testing::Combine(testing::Values(name_two_roots, name_no_root),
                                          testing::Values("auto", "schedule")));

TEST_P(QuietMismatch, IsReportedByTheNextCollectiveThatWaits) {
  expect_report([](Communicator& comm) {
    disagree(comm);
    for (int call = 0; call < 20; ++call) comm.bcast(std::array{0}, 0);
    comm.bcast(std::array{0}, 1);
  });
}

TEST_P(QuietMismatch, IsReportedByTheNextReceive) {
  expect_report([](Communicator& comm) {
    disagree(comm);
    comm.send(std::array{0}, 1 - comm.rank());
    comm.recv(std::array{0}, 1 - comm.rank());
  });
}

TEST_P(QuietMismatch, IsReportedByAReceiveWhoseMessageCameBeforeTheCall) {
  for (const bool blocks : {false, true}) {
    expect_report([blocks](Communicator& comm) {
      if (comm.rank() == 1) comm.probe();
      disagree(comm);
      if (comm.rank() == 0) comm.send(std::array{0}, 1);
      std::array got{0};
      blocks ? comm.recv(got, 1 - comm.rank()) : comm.async().recv(got, 1 - comm.rank()).wait();
    });
  }
}

TEST_P(QuietMismatch, IsWarnedOfAtDestructionOrExitIfNoCallIsLeft) {
  for (const bool exits : {false, true}) {
    const Transcript transcript;
    const Milestone started;
    const Milestone called;
    Job(2).run(
        [&](Communicator& comm) {
          transcript.record();
          started.reach_and_await(2);
          disagree(comm);
          called.reach_and_await(2);
          if (exits) std::exit(0);
        },
        0, options());
    EXPECT_TRUE(transcript.holds("no call was left to report a mismatch in call 1") &&
                transcript.holds("root is"))
        << transcript.text();
  }
}

}  // namespace
}  // namespace test
