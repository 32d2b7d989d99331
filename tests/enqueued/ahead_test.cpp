// Where processes take turns on a card, a rank goes on as far as the data allow.
#include <csignal>
#include <random>

#include "tests/enqueued/setting.hpp"

namespace test {
namespace {

class Series : public InEachSetting {};
INSTANTIATE_TEST_SUITE_P(, Series, settings(), setting_name);

/// Makes a call that the seed chooses. `in` and `out` have room for a block for each rank.
template <class Calls, class In, class Out>
void make_call(Calls&& calls, const Rank& own, std::uint64_t seed, In in, Out out) {
  std::mt19937_64 random(seed);
  const std::size_t count = in.size() / own.size;
  const auto root = static_cast<int>(random() % own.size);
  const int after_root = (root + 1) % own.size;
  const auto [one_in, one_out] = std::pair(in.subspan(0, count), out.subspan(0, count));
  switch (random() % 16) {
    case 0: return calls.all_reduce(in, out, stretto::sum);
    case 1: return calls.all_to_all(in, out);
    case 2:
    case 3: return calls.scan(in, out, stretto::sum);
    case 4:
    case 5: return calls.reduce(in, out, stretto::sum, root);
    case 6:
    case 7: return calls.gather(one_in, out, root);
    case 8:
    case 9: return calls.scatter(in, one_out, root);
    case 10:
    case 11: return calls.bcast(own.rank == root ? in : out, root);
    default:
      if (own.rank == root) calls.send(in, after_root);
      if (own.rank == after_root) calls.recv(out, root);
  }
}

TEST_P(Series, CallsThatNoRankWaitsForGiveTheHostsResults) {
  run(3, [](Rank& own) {
    std::mt19937_64 random(own.size);
    std::vector<std::size_t> starts{0};
    for (int call = 0; call < 200; ++call) {
      const std::size_t longest = call % 10 == 0 ? long_count() / 4 : 300;
      starts.push_back(starts.back() + random() % longest * own.size);
    }
    Floats input = ramp(starts.back(), own.rank * 7);
    Floats expected(input.size());
    DeviceBuffer<float> in = own.upload(input);
    DeviceBuffer<float> out = own.upload(expected);
    for (std::size_t call = 0; call + 1 < starts.size(); ++call) {
      const auto [start, count] = std::pair(starts[call], starts[call + 1] - starts[call]);
      make_call(own.comm, own, call, std::span(input).subspan(start, count),
                std::span(expected).subspan(start, count));
    }
    own.comm.barrier();
    for (std::size_t call = 0; call + 1 < starts.size(); ++call) {
      const auto [start, count] = std::pair(starts[call], starts[call + 1] - starts[call]);
      make_call(own.on(), own, call, in.subspan(start, count), out.subspan(start, count));
    }
    EXPECT_TRUE(own.download(out) == expected);
    own.comm.barrier();
  });
}

class Givers : public InEachSetting {};
INSTANTIATE_TEST_SUITE_P(, Givers, testing::Values(Setting{"processes", "streams"}), setting_name);

TEST_P(Givers, RunAheadAndMayReuseTheirBuffers) {
  constexpr std::size_t calls = 150;  // more than may lie ready
  constexpr std::size_t unheld = 60;
  run(3, [](Rank& own) {
    DeviceBuffer<float> all = own.upload(own.rank == 0 ? ramp(calls, 0) : Floats(calls));
    DeviceBuffer<float> one = own.upload(Floats(1));
    if (own.rank != 0) own.comm.barrier();
    for (std::size_t call = 0; call < calls; ++call) {
      if (own.rank == 0) own.on().copy(all.subspan(call, 1), one);
      own.on().bcast(one, 0);
      if (own.rank != 0) own.on().copy(one, all.subspan(call, 1));
      if (own.rank != 0 || call != unheld) continue;
      own.stream.synchronize();
      own.comm.barrier();
    }
    EXPECT_EQ(own.download(all), ramp(calls, 0));
  });
}

TEST_P(Givers, LearnOfAMismatchAtTheirNextCallThatWaits) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(Floats(9));
    if (own.rank == 1) own.comm.barrier();
    own.on().bcast(data, own.rank);
    own.stream.synchronize();
    if (own.rank == 0) {
      own.gpu.check();
      own.comm.barrier();
    }
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"root is 0 on rank 0 but 1 on rank 1"}, [&] {
      own.on().barrier();
      own.download(data);
    }));
    own.comm.barrier();
  });
}

TEST_P(Givers, ThatWaitForRoomNameTheTaker) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(Floats(9));
    if (own.rank == 0) {
      for (int call = 0; call < 100; ++call) own.on().send(data, 1);
      own.gpu.set_timeout(std::chrono::milliseconds(100));
      EXPECT_TRUE(fails_with(ErrorCode::timeout, {"call 64 ", "rank 1 has not arrived"},
                             [&] { own.gpu.finish(); }));
    }
    own.comm.barrier();
  });
}

TEST_P(Givers, MayEndTheirProcessBeforeTheTakersCall) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(ramp(1000, own.rank));
    std::array giver{getpid()};
    own.comm.bcast(giver, 0);
    if (own.rank == 0) {
      own.on().bcast(data, 0);
      own.stream.synchronize();
      own.gpu.abandon();
      return;
    }
    while (kill(giver[0], 0) == 0) usleep(1000);
    own.on().bcast(data, 0);
    EXPECT_EQ(own.download(data), ramp(1000, 0));
  });
}

}  // namespace
}  // namespace test
