#include "collectives/devices/loader.hpp"
#include "support/gpu_program.hpp"
#include "tests/enqueued/setting.hpp"

namespace test {
namespace {

class Graph {
 public:
  /// Collective.
  Graph(Rank& own, const std::function<void()>& enqueue)
      : stream_{own.device, own.stream.native()} {
    // If replays were the first launches, two threads' streams could get one hardware queue.
    own.on().barrier();
    own.gpu.finish();
    graph_ = program_.capture(stream_, enqueue);
  }

  void replay() const { program_.replay(stream_, graph_.get()); }

 private:
  stretto::detail::GpuProgram& program_ = stretto::detail::require_gpu().program();
  stretto::detail::GpuStream stream_;
  std::shared_ptr<void> graph_;
};

class Graphs : public InEachSetting {};
INSTANTIATE_TEST_SUITE_P(, Graphs, settings(), setting_name);

// Each replay has an odd number of rounds, so it does not always find the slots alike.
TEST_P(Graphs, ReplaysMixWithPlainCalls) {
  for (const std::size_t count : {std::size_t{100}, long_count()}) {
    run(3, [&](Rank& own) {
      DeviceBuffer<float> input = own.upload(Floats(count));
      DeviceBuffer<float> passed = own.upload(Floats(count));
      DeviceBuffer<float> total = own.upload(Floats(count));
      DeviceBuffer<float> plain = own.upload(ramp(9, own.rank));
      const Graph graph(own, [&] {
        own.on().send_recv(input, own.next(), passed, own.previous());
        own.on().barrier();
        own.on().all_reduce(passed, total, stretto::sum);
      });
      for (int step = 0; step < 3; ++step) {
        own.comm.copy(ramp(count, step + own.rank), input);
        own.comm.barrier();
        graph.replay();
        graph.replay();
        own.on().all_reduce(plain, step == 0 ? stretto::sum : stretto::max);
        EXPECT_TRUE(own.download(total) == sum_of_ramps(count, step, own.size));
      }
      EXPECT_EQ(own.download(plain), sum_of_ramps(9, 0, own.size));
    });
  }
}

TEST_P(Graphs, OneRankMayReplayWhatAnotherCallsPlainly) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(ramp(50, own.rank));
    const auto call = [&] { own.on().all_reduce(data, stretto::sum); };
    const Graph graph(own, call);
    own.comm.barrier();
    for (int step = 0; step < 3; ++step) step % 2 == own.rank ? graph.replay() : call();
    EXPECT_EQ(own.download(data), sum_of_ramps(50, 0, 2, 4));
  });
}

TEST_P(Graphs, AbortReleasesAReplay) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(Floats(50));
    const Graph graph(own, [&] {
      for (int call = 0; call < 5; ++call) own.on().all_reduce(data, stretto::sum);
    });
    own.comm.barrier();
    if (own.rank == 0) graph.replay();
    own.comm.barrier();
    if (own.rank == 1) own.gpu.abort("enough");
    own.stream.synchronize();
    EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 1", "enough"}, [&] { own.gpu.check(); }));
    own.comm.barrier();
  });
}

TEST_P(Graphs, AbandoningFailsThePeersOnlyIfACallOrAReplayIsLeft) {
  enum class Left : std::uint8_t { nothing, call, replay };
  for (const Left left : {Left::nothing, Left::call, Left::replay}) {
    run(2, [&](Rank& own) {
      DeviceBuffer<float> data = own.upload(Floats(50));
      const auto call = [&] { own.on().all_reduce(data, stretto::sum); };
      const Graph graph(own, call);
      own.comm.barrier();
      call();
      own.gpu.finish();
      own.comm.barrier();
      if (own.rank == 0) {
        if (left == Left::call) call();
        if (left == Left::replay) graph.replay();
        own.gpu.abandon();
        own.stream.synchronize();
      }
      const auto watch = [&] {
        for (;; usleep(1000)) own.gpu.check();
      };
      if (left != Left::nothing) {
        EXPECT_TRUE(fails_with(ErrorCode::aborted, {"rank 0", "had not ended"}, watch));
      }
      own.comm.barrier();
      if (left == Left::nothing) own.gpu.check();
    });
  }
}

}  // namespace
}  // namespace test
