// Programs that do to the GPU's runtime what the library did not ask for, or have another one.
#include <dlfcn.h>
#include <stretto/stretto.h>

#include <fstream>
#include <set>
#include <thread>

#include "tests/transports/gpu_fixtures.hpp"

namespace test {
namespace {

TEST_F(GpuFaults, CallsGoOnAfterTheProgramHasResetTheDevice) {
  Job(2).run([](Communicator& comm) {
    std::optional<stretto::DeviceBuffer<char>> outlived;
    std::optional<stretto::DeviceStream> outlived_stream;
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      // Fused, and then through pinned memory.
      EXPECT_TRUE(passes(comm, {.count = 1000, .seed = seed}));
      EXPECT_TRUE(passes(comm, {.count = 1000, .type = STRETTO_OPAQUE, .op = user_op}));
      std::vector<float> ones(20'000, 1);
      stretto::DeviceBuffer<float> data(ones.size());
      comm.copy(ones, data);
      comm.compressed<stretto::f16>().all_reduce(data, stretto::sum);  // through a relay
      EXPECT_EQ(comm.exact_sum(data), 80'000);
      data = {};
      outlived.emplace(1);
      outlived_stream.emplace();
      comm.barrier();
      fake().reset();
      comm.barrier();
    }
  });
}

TEST_F(GpuFaults, AThreadIsLeftOnTheDeviceThatItWasOn) {
  Job(1).run([](Communicator& comm) {
    std::thread([&] {
      stretto::DeviceBuffer<int> data(1, 1);
      comm.all_reduce(data, stretto::sum);
      EXPECT_EQ(fake().chosen_device(), -1);
      EXPECT_EQ(stretto::current_device(), 0);
      const stretto::DeviceBuffer<int> on_the_default_device(1, 0);
      comm.all_reduce(data, stretto::sum);
      EXPECT_EQ(fake().chosen_device(), 0);
    }).join();
  });
}

TEST_F(GpuFaults, ADeviceWithoutKernelsIsStaged) {
  for (const int odd_rank : {0, 1}) {
    Job(3).run([&](Communicator& comm) {
      fake().has_kernels = comm.rank() != odd_rank;
      for (const stretto_kind kind : data_kinds())
        EXPECT_TRUE(passes(comm, {.kind = kind, .count = 100, .memory = Memory::allocated}));
      EXPECT_TRUE(combines_every_f8_pair(comm, true));

      std::vector<float> values(20'000, 1);
      stretto::DeviceBuffer<float> in(values.size());
      stretto::DeviceBuffer<float> out(values.size());
      comm.copy(values, in);
      auto compressed = comm.compressed<stretto::f16>();
      compressed.all_reduce(in, stretto::sum);
      compressed.send_recv(in, (comm.rank() + 1) % 3, out, (comm.rank() + 2) % 3);
      comm.send_recv(out, (comm.rank() + 1) % 3, in, (comm.rank() + 2) % 3);
      comm.copy(in, values);
      EXPECT_EQ(values, std::vector<float>(values.size(), 3));
      EXPECT_EQ(comm.exact_sum(in), 9.0F * static_cast<float>(values.size()));
    });
  }
}

std::size_t count_of_loaded(const std::string& name) {
  std::ifstream maps("/proc/self/maps");
  std::set<std::string> files;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) != std::string::npos) files.insert(line.substr(line.find('/')));
  }
  return files.size();
}

TEST(NoGpu, DeviceMemoryIsRefusedIfNoModuleWorksWithTheProgramsRuntime) {
  for (const std::string name : {"libcuda.so.1", "libamdhip64.so.99"}) {
    in_child([&] {
      unsetenv("STRETTO_GPU");
      unsetenv("STRETTO_TRANSPORT");
      void* runtime = dlopen((OTHER_RUNTIMES "/" + name).c_str(), RTLD_NOW);
      ASSERT_NE(runtime, nullptr) << dlerror();
      auto* memory = static_cast<int*>(dlsym(runtime, "fake_memory"));
      stretto_comm* comm = nullptr;
      ASSERT_EQ(stretto_world(nullptr, &comm), STRETTO_OK);
      const auto all_reduce = [&](int* data) {
        return stretto_all_reduce(comm, data, data, 1, STRETTO_I32, stretto_builtin(STRETTO_SUM),
                                  nullptr);
      };
      EXPECT_EQ(all_reduce(&memory[0]), STRETTO_UNAVAILABLE);
      const std::string error = stretto_last_error();
      EXPECT_NE(error.find("is in GPU memory, but no GPU can be used; gpu-"), std::string::npos)
          << error;
      int on_host = 0;
      EXPECT_EQ(all_reduce(&on_host), STRETTO_OK);
      EXPECT_EQ(all_reduce(&memory[1]), STRETTO_OK);
      EXPECT_EQ(count_of_loaded(name.substr(0, name.find('.') + 3)), 1);
      stretto_comm_free(comm);
    });
  }
}

}  // namespace
}  // namespace test
