// Whatever goes wrong, the stream goes on, and the next call or a query says why.
#include <csignal>
#include <thread>

#include "tests/enqueued/setting.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

class Releases : public InEachSetting {
 protected:
  static void expect_failure(Rank& own, ErrorCode code, const std::vector<std::string>& words) {
    own.stream.synchronize();
    EXPECT_TRUE(fails_with(code, words, [&] { own.gpu.check(); }));
    EXPECT_TRUE(fails_with(code, words, [&] { own.on().barrier(); }));
  }

  /// Rank 1 makes the second call, and the others the first.
  template <class Usual, class Odd>
  static void expect_mismatch(const std::vector<std::string>& words, Usual usual, Odd odd) {
    run(3, [&](Rank& own) {
      DeviceBuffer<float> data(long_count(), own.device);
      own.comm.barrier();
      // The others may have failed this rank's communicator before it calls.
      EXPECT_TRUE(fails_with(ErrorCode::mismatch, words, [&] {
        own.rank == 1 ? odd(own, data) : usual(own, data);
        own.gpu.finish();
      }));
      expect_failure(own, ErrorCode::mismatch, words);
      own.comm.barrier();
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, Releases, settings(), setting_name);

TEST_P(Releases, AMismatchIsNamed) {
  const auto sum = [](Rank& own, auto& data) { own.on().all_reduce(data, stretto::sum); };
  expect_mismatch({"count is", "5 on rank 1"}, sum, [](Rank& own, auto& data) {
    own.on().all_reduce(data.subspan(0, 5), stretto::sum);
  });
  expect_mismatch({"operator is", "max on rank 1"}, sum,
                  [](Rank& own, auto& data) { own.on().all_reduce(data, stretto::max); });
  expect_mismatch({"operation is", "barrier on rank 1"}, sum,
                  [](Rank& own, auto& /*data*/) { own.on().barrier(); });
  expect_mismatch(
      {"root is", "1 on rank 1"}, [](Rank& own, auto& data) { own.on().bcast(data, 0); },
      [](Rank& own, auto& data) { own.on().bcast(data, 1); });
}

TEST_P(Releases, AMessageOfAnotherLengthIsNamed) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data(10 + own.rank, own.device);
    own.comm.barrier();
    own.rank == 0 ? own.on().send(data, 1) : own.on().recv(data, 0);
    EXPECT_THROW(own.gpu.finish(), stretto::Error);
    expect_failure(own, ErrorCode::mismatch, {"40 on rank 0", "44 on rank 1"});
    own.comm.barrier();
  });
}

TEST_P(Releases, ALateRankIsNamedAndReadsNothingThatWasLent) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data(long_count(), own.device);
    own.comm.barrier();
    if (own.rank == 0) {
      own.gpu.set_timeout(100ms);
      own.on().bcast(data, 0);
      EXPECT_THROW(own.gpu.finish(), stretto::Error);
      expect_failure(own, ErrorCode::timeout,
                     {"call 1 (bcast)", "0.1 s", "rank 1 has not arrived"});
    }
    own.comm.barrier();
    if (own.rank == 1) {
      EXPECT_TRUE(fails_with(ErrorCode::timeout, {"rank 1 has not arrived"}, [&] {
        own.on().bcast(data, 0);
        own.gpu.finish();
      }));
    }
    own.comm.barrier();
  });
}

TEST_P(Releases, AbortEndsAllThatIsEnqueued) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data(1000, own.device);
    own.comm.barrier();
    if (own.rank == 0) {
      for (int call = 0; call < 20; ++call) own.on().all_reduce(data, stretto::sum);
      std::thread([&] { own.gpu.abort("the watchdog barked"); }).join();
      expect_failure(own, ErrorCode::aborted, {"rank 0", "the watchdog barked"});
    }
    own.comm.barrier();
  });
}

TEST_P(Releases, ARankThatHasLeftIsNamed) {
  run(2, [](Rank& own) {
    if (own.rank == 1) {
      const DeviceCommunicator last = std::move(own.gpu);
    }
    own.comm.barrier();
    if (own.rank == 0) {
      own.on().barrier();
      expect_failure(own, ErrorCode::peer_lost, {"rank 1 has left"});
    }
    own.comm.barrier();
  });
}

TEST_P(Releases, ADeadRankIsNamed) {
  if (GetParam().has_threads) GTEST_SKIP() << "a thread cannot die alone";
  run(
      2,
      [](Rank& own) {
        if (own.rank == 0) own.on().barrier();
        own.rank == 0 ? own.comm.send(Floats(1), 1) : void(own.comm.recv(Floats(1), 0));
        if (own.rank == 1) std::raise(SIGKILL);
        expect_failure(own, ErrorCode::peer_lost, {"rank 1 has"});
      },
      1);
}

TEST_P(Releases, ARankThatCannotBeginTellsTheOthers) {
  run(2, [](Rank& own) {
    EXPECT_TRUE(fails_with(own.rank == 1 ? ErrorCode::invalid_argument : ErrorCode::aborted,
                           {"device 99 is not in"},
                           [&] { DeviceCommunicator(own.comm, own.rank == 1 ? 99 : 0); }));
    own.comm.barrier();
  });
}

}  // namespace
}  // namespace test
