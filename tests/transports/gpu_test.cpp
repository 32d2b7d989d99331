// Processes that share a GPU. This process never touches it, so that its children can.
#include <dlfcn.h>
#include <stretto/stretto.h>

#include <csignal>
#include <mutex>
#include <numeric>
#include <thread>

#include "tests/transports/gpu_fixtures.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using stretto::DeviceBuffer;
using stretto::sum;

/// Another thread unmaps, and may be slow to.
std::size_t mappings_after_recalls(std::size_t expected) {
  const auto give_up = Clock::now() + 60s;
  while (fake().mappings > expected && Clock::now() < give_up) std::this_thread::sleep_for(1ms);
  return fake().mappings;
}

/// As from hipMallocAsync, or PyTorch's expandable segments.
std::shared_ptr<void> allocate_unshareable(std::size_t bytes, int device) {
  fake().makes_shareable = false;
  std::shared_ptr<void> memory = allocate_unseen(bytes, device);
  fake().makes_shareable = true;
  return memory;
}

constexpr std::array allocators{allocate_device_buffer, allocate_unseen, allocate_unshareable};

/// Relays then take 2 MiB at most.
constexpr std::size_t small_device_bytes = std::size_t{1} << 30;

template <class T>
stretto::DeviceSpan<T> span_of(const std::shared_ptr<void>& memory, std::size_t count) {
  return {static_cast<T*>(memory.get()), count};
}

/// Each rank sends `count` numbers to the next, and checks those of the one before.
void pass_round(Communicator& comm, std::size_t count, GpuAllocator allocate, int device) {
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  const auto numbers = [&](int rank) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), rank);
    return values;
  };
  const std::shared_ptr<void> memory = allocate(2 * count * sizeof(int), device);
  const auto in = span_of<int>(memory, 2 * count).subspan(0, count);
  const auto out = span_of<int>(memory, 2 * count).subspan(count, count);
  std::vector<int> values = numbers(comm.rank());
  comm.copy(values, in);
  comm.send_recv(in, (comm.rank() + 1) % comm.size(), out, previous);
  comm.copy(out, values);
  EXPECT_TRUE(values == numbers(previous));
}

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

// The fake runtime never runs out. There the tests below count the mappings.
TEST_F(Gpu, FreedMemoryReturnsToTheDevice) {
  if (std::getenv("STRETTO_GPU") != nullptr) GTEST_SKIP() << "needs a real GPU";
  Job(2).run([](Communicator& comm) {
    const std::size_t most = stretto::devices().at(0).bytes / 100 * 55;
    for (const GpuAllocator allocate : {allocate_device_buffer, allocate_unseen}) {
      const std::shared_ptr<void> memory = allocate(comm.rank() == 1 ? most : 1024, 0);
      comm.all_reduce(span_of<char>(memory, 1024), sum);
      EXPECT_EQ(comm.last_algorithm(), "fused");
    }
    EXPECT_NO_THROW(allocate_unseen(comm.rank() == 1 ? most : 1, 0));
    comm.barrier();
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
    EXPECT_EQ(mappings_after_recalls(comm.rank() < 2 ? 3 : 0), comm.rank() < 2 ? 3 : 0);
    comm.barrier();
  });
}

TEST_F(GpuFaults, NothingCrossesToTheHostFromAnyAllocator) {
  Job(3).run([](Communicator& comm) {
    constexpr std::size_t count = 10'000;
    const std::array counts{count, count, count};
    for (const GpuAllocator allocate : allocators) {
      for (const int device : {0, comm.rank() % 2}) {
        const std::shared_ptr<void> memory = allocate(4 * count * sizeof(float), device);
        const auto one = span_of<float>(memory, count);
        const auto all = span_of<float>(memory, 4 * count).subspan(count, 3 * count);
        const int next = (comm.rank() + 1) % 3;
        comm.all_reduce(all, sum);
        comm.scan(one, one, sum);
        comm.all_reduce(all, stretto::weighted_sum(comm.rank()));
        comm.exclusive_scan(one, one, sum);
        comm.scatter_v(all, {counts}, one, 1);
        comm.gather_v(one, all, {counts}, 2);
        comm.all_gather_v(one, all, {counts});
        comm.all_to_all_v(all, {counts}, all, {counts});
        comm.reduce_scatter_v(all, {counts}, one, sum);
        comm.send_recv(one, next, all, stretto::any_source);
        comm.compressed<stretto::bf16>().all_reduce(all, sum);
        comm.compressed<stretto::f16>().send_recv(one, next, all, stretto::any_source);
        EXPECT_EQ(fake().host_bytes, 0);
      }
    }
    pass_round(comm, count, allocate_unseen, 0);
    EXPECT_EQ(fake().host_bytes, 2 * count * sizeof(int));  // the test's own two copies
  });
}

TEST_F(GpuFaults, CallsLongerThanARelayGoInPieces) {
  Job(3).run([](Communicator& comm) {
    fake().stated_bytes = small_device_bytes * (comm.rank() == 2 ? 2 : 1);
    std::uint64_t seed = 0;
    for (const stretto_kind kind : data_kinds()) {
      for (const Placing placing : {Placing::apart, Placing::in_place}) {
        ++seed;
        const std::size_t blocks = is_personal(kind) || collects(kind) ? 3 : 1;
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = 280'001 / blocks,
                                  .type = STRETTO_U64,
                                  .root = static_cast<int>(seed % 3),
                                  .placing = placing,
                                  .memory = seed % 4 < 2 ? Memory::ordinary : Memory::allocated,
                                  .seed = seed + seed / 4,
                                  .allocate_on_gpu = allocators[(seed + comm.rank()) % 3]}));
        EXPECT_EQ(comm.last_algorithm(), "fused");
      }
    }
    pass_round(comm, 1'100'001, allocate_unshareable, 0);
  });
}

TEST_F(GpuFaults, ThreadsRelayWhatAnotherDeviceCannotReach) {
  in_child([] {
    static std::mutex mutex;
    const GpuAllocator allocate = [](std::size_t bytes, int device) {
      const std::scoped_lock lock(mutex);
      return allocate_unshareable(bytes, device);
    };
    stretto::run_threads(2, [&](Communicator& comm) {
      const std::shared_ptr<void> memory = allocate(sizeof(int), comm.rank());
      const auto data = span_of<int>(memory, 1);
      std::array values{comm.rank() + 1};
      comm.copy(values, data);
      comm.all_reduce(data, sum);
      EXPECT_EQ(comm.last_algorithm(), "fused");
      comm.copy(data, values);
      EXPECT_EQ(values[0], 3);
    });
  });
}

TEST_F(GpuFaults, MemoryThatIsFreedUnseenIsNeverLeftMapped) {
  Job(2).run([](Communicator& comm) {
    const auto call_on = [&](GpuAllocator allocate, int device, std::size_t mapped_relays) {
      const std::shared_ptr<void> memory = allocate(8192, device);
      for (int call = 0; call < 300; ++call)
        comm.all_reduce(span_of<char>(memory, 8192).subspan(4096, 100), sum);
      EXPECT_EQ(comm.last_algorithm(), "fused");
      EXPECT_EQ(fake().mapped_bytes, mapped_relays << 21);
      comm.barrier();
    };
    call_on(allocate_unseen, 0, 0);
    call_on(allocate_unshareable, 0, 1 - comm.rank());
    call_on(allocate_unseen, comm.rank(), 2 - comm.rank());
  });
}

// Unmapping may wait for the whole device, and so for a call that the peer has yet to enqueue.
TEST_F(GpuFaults, ARankWithEnqueuedCallsUnmapsNothingInABlockingOne) {
  Job(2).run([](Communicator& comm) {
    const stretto::DeviceCommunicator enqueuing(comm, 0);
    fake().stalls_unmapping = true;
    const std::shared_ptr<void> memory = allocate_unseen(100, 0);
    comm.all_reduce(span_of<char>(memory, 100), sum);
    EXPECT_EQ(comm.last_algorithm(), "fused");
    fake().stalls_unmapping = false;
  });
}

TEST_F(GpuFaults, FreeingADeviceBufferUnmapsItInAPeerThatMakesNoCall) {
  Job(2).run([](Communicator& comm) {
    DeviceBuffer<float> data(1000);
    comm.all_reduce(data, sum);
    EXPECT_EQ(fake().mappings, 1 - comm.rank());
    comm.barrier();
    if (comm.rank() == 1) data = {};
    EXPECT_EQ(mappings_after_recalls(0), 0);
    comm.barrier();
  });
}

TEST_F(GpuFaults, ADeviceBufferThatAPeerIsSlowToUnmapIsFreedWhenMemoryRunsOut) {
  Job(2).run([](Communicator& comm) {
    DeviceBuffer<float> data(1000);
    fake().stalls_unmapping = true;
    comm.all_reduce(data, sum);
    data = {};
    EXPECT_EQ(fake().allocations, comm.rank());
    comm.barrier();
    fake().stalls_unmapping = false;
    for (int tries = 0; tries < 60 && fake().allocations != 0; ++tries)
      EXPECT_THROW(DeviceBuffer<char>(std::size_t{1} << 50), stretto::Error);
    EXPECT_EQ(fake().allocations, 0);
    comm.barrier();
  });
}

TEST_F(GpuFaults, ARelayedMessageThatFailsDoesSoAtBothEnds) {
  Job(2).run([](Communicator& comm) {
    Communicator doomed = comm.duplicate();
    DeviceBuffer<int> data(100'000);
    fake().is_broken = comm.rank() == 1;
    EXPECT_TRUE(fails_with(ErrorCode::system, {"on rank 1: the GPU failed to"}, [&] {
      comm.rank() == 0 ? doomed.send(data, 1) : static_cast<void>(doomed.recv(data, 0));
    }));
    fake().is_broken = false;
    pass_round(comm, data.size(), allocate_unseen, 0);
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
        EXPECT_NE(comm.last_algorithm(), "fused");
      }
      pass_round(comm, 1'000'000, allocate_device_buffer, comm.rank() % 2);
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
