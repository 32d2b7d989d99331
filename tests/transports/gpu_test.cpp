// Processes that share a GPU. This process never touches it, so that its children can.
#include <dlfcn.h>
#include <stretto/stretto.h>

#include <csignal>
#include <thread>

#include "tests/support/fake_hip/controls.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::DeviceBuffer;
using stretto::sum;

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_gpu_run()) GTEST_SKIP() << "needs STRETTO_TRANSPORT=hip";
  }
};

class GpuFaults : public Gpu {
 protected:
  void SetUp() override {
    if (!is_gpu_run() || std::getenv("STRETTO_GPU") == nullptr)
      GTEST_SKIP() << "needs the fake GPU";
  }

  static FakeGpu& fake() {
    return *static_cast<FakeGpu*>(dlsym(dlopen(std::getenv("STRETTO_GPU"), RTLD_NOW), "fake_gpu"));
  }
};

TEST(NoGpu, AskingForOneSaysWhyThereIsNone) {
  Job(1).run_raw([](int /*rank*/) {
    setenv("STRETTO_GPU", "off", 1);
    EXPECT_TRUE(stretto::devices().empty());
    const std::vector<std::string> words{"no GPU can be used", "STRETTO_GPU is off"};
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, words, [] { DeviceBuffer<int>(1); }));
    EXPECT_TRUE(fails_with(ErrorCode::unavailable, words,
                           [] { Communicator::world({.transport = "hip"}); }));
  });
}

TEST_F(Gpu, MemoryThatIsFreedAndAllocatedAgainIsMappedAgain) {
  Job(3).run([](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      EXPECT_TRUE(passes(comm, {.count = 1 << 20, .seed = seed}));
      EXPECT_EQ(comm.last_algorithm(), "fused");
    }
  });
}

TEST_F(Gpu, ADeadRankIsNamed) {
  for (const int victim : {0, 2}) {
    Job job(3);
    job.run(
        [&](Communicator& comm) {
          DeviceBuffer<float> data(1 << 18);
          comm.all_reduce(data, sum);
          if (comm.rank() == victim) job.strike_self(SIGKILL, 20ms);
          EXPECT_TRUE(
              fails_with(ErrorCode::peer_lost, {"rank " + std::to_string(victim) + " has"}, [&] {
                while (true) comm.all_reduce(data, sum);
              }));
        },
        1);
  }
}

TEST_F(Gpu, ALateRankIsNamedAndTouchesNothingWhenItComes) {
  Job(2).run([](Communicator& comm) {
    std::vector<int> values(1000, 1);
    DeviceBuffer<int> data(values.size());
    comm.copy(values, data);
    Communicator hasty = comm.duplicate();
    hasty.set_timeout(300ms);
    if (comm.rank() == 0) comm.barrier();
    EXPECT_TRUE(fails_with(ErrorCode::timeout, {"rank 0 has not arrived"},
                           [&] { hasty.all_reduce(data, sum); }));
    if (comm.rank() == 1) comm.barrier();
    comm.barrier();
    comm.copy(data, values);
    EXPECT_EQ(values.back(), 1);
  });
}

TEST_F(GpuFaults, OneRankOfEachDeviceLaunchesOnceAndMapsOnce) {
  Job(4).run([](Communicator& comm) {
    DeviceBuffer<float> data(1 << 16, comm.rank() % 2);
    for (int call = 0; call < 5; ++call) comm.all_reduce(data.subspan(call * 1024, 8192), sum);
    EXPECT_EQ(fake().launches, comm.rank() < 2 ? 5 : 0);
    EXPECT_EQ(fake().mappings, comm.rank() < 2 ? 3 : 0);
    comm.barrier();
    data = DeviceBuffer<float>(8192, comm.rank() % 2);
    comm.all_reduce(data, sum);
    EXPECT_EQ(fake().mappings, comm.rank() < 2 ? 3 : 0);
  });
}

TEST_F(GpuFaults, WhatOneRankCannotShareOrReachIsStagedByAll) {
  for (const auto ability : {&FakeGpu::can_share, &FakeGpu::has_peer_access}) {
    Job(3).run([&](Communicator& comm) {
      fake().*ability = comm.rank() != 1;
      fake().can_pin = comm.rank() != 2;
      for (const std::size_t count : {10, 3'000'000}) {
        EXPECT_TRUE(passes(
            comm, {.count = count, .placing = Placing::in_place, .memory = Memory::allocated}));
        EXPECT_EQ(fake().launches, 0);
      }
    });
  }
}

TEST_F(GpuFaults, PinnedMemoryDoesNotGrowWithTheMessage) {
  Job(2).run(
      [](Communicator& comm) {
        constexpr std::size_t count = 64 << 20;
        DeviceBuffer<char> data(count);
        DeviceBuffer<char> all(2 * count);
        const std::array counts{count, count};
        comm.all_reduce(data, sum);
        comm.gather_v(data, all, {counts}, 0);
        comm.all_gather_v(data, all, {counts});
        comm.rank() == 0 ? comm.send(all, 1) : static_cast<void>(comm.recv(all, 0));
        EXPECT_LE(fake().pinned_bytes, 16 << 20);
      },
      0, {.algorithm = "schedule"});
}

TEST_F(GpuFaults, ADeviceErrorReachesAllRanks) {
  for (const char* algorithm : {"auto", "schedule"}) {
    Job(3).run(
        [](Communicator& comm) {
          DeviceBuffer<float> data(100);
          fake().is_broken = comm.rank() == 0;
          EXPECT_TRUE(fails_with(ErrorCode::system,
                                 {"on rank 0: the GPU failed to", "a fault on the fake card"},
                                 [&] { comm.all_reduce(data, sum); }));
        },
        0, {.algorithm = algorithm});
  }
}

TEST_F(GpuFaults, TheModuleIsLoadedOnlyOnceTheProgramHasLoadedARuntime) {
  Job(1).run_raw([](int /*rank*/) {
    unsetenv("STRETTO_TRANSPORT");
    stretto_comm* comm = nullptr;
    ASSERT_EQ(stretto_world(nullptr, &comm), STRETTO_OK);
    ASSERT_EQ(stretto_barrier(comm, nullptr), STRETTO_OK);
    EXPECT_EQ(dlopen(std::getenv("STRETTO_GPU"), RTLD_NOW | RTLD_NOLOAD), nullptr);
    void* memory = fake().allocate(4);
    std::this_thread::sleep_for(30ms);  // as a real runtime takes to start
    EXPECT_EQ(stretto_all_reduce(comm, memory, memory, 1, STRETTO_I32, stretto_builtin(STRETTO_SUM),
                                 nullptr),
              STRETTO_OK);
    EXPECT_EQ(fake().launches, 1);
    stretto_comm_free(comm);
  });
}

}  // namespace
}  // namespace test
