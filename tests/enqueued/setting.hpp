// Each test of the enqueued form runs in every setting that has a method of its own. The ranks are
// in forked processes, so this one never touches the GPU.
#pragma once

#include <dlfcn.h>

#include "tests/support/fake_hip/controls.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/trial.hpp"

namespace test {

using stretto::DeviceBuffer;
using stretto::DeviceCommunicator;
using stretto::DeviceStream;
using Floats = std::vector<float>;

/// Null on a real card.
inline FakeGpu* fake() {
  const char* path = std::getenv("STRETTO_GPU");
  return path != nullptr ? static_cast<FakeGpu*>(dlsym(dlopen(path, RTLD_NOW), "fake_gpu"))
                         : nullptr;
}

struct Rank {
  Rank(Communicator& communicator, int own_device)
      : comm(communicator),
        rank(comm.rank()),
        size(comm.size()),
        device(own_device),
        stream(device),
        gpu(comm, device) {}

  DeviceBuffer<float> upload(const Floats& values) {
    DeviceBuffer<float> buffer(values.size(), device);
    comm.copy(values, buffer);
    return buffer;
  }

  /// What the buffer holds for work that comes next in the stream.
  Floats download(const DeviceBuffer<float>& buffer) {
    Floats values(buffer.size());
    comm.on(stream).copy(buffer, values);
    gpu.check();
    return values;
  }

  testing::AssertionResult passes(Trial trial) {
    trial.enqueuing = &gpu;
    trial.enqueuing_device = device;
    trial.stream = &stream;  // of many streams, two ranks' would come to share a hardware queue
    if (trial.type == STRETTO_OPAQUE && reduces(trial.kind)) trial.type = STRETTO_I16;
    if (trial.op.code == STRETTO_USER_OP) trial.op = stretto::sum;
    return test::passes(comm, trial);
  }

  auto on() { return gpu.on(stream); }
  [[nodiscard]] int next() const { return (rank + 1) % size; }
  [[nodiscard]] int previous() const { return (rank + size - 1) % size; }

  Communicator& comm;
  int rank;
  int size;
  int device;
  DeviceStream stream;
  DeviceCommunicator gpu;
};

struct Setting {
  const char* name;
  const char* method;
  bool has_threads = false;
  bool has_a_card_each = false;
  const char* transport = "shm";
};

class InEachSetting : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    if (!is_gpu_run()) GTEST_SKIP() << "needs STRETTO_TRANSPORT=hip";
    if (GetParam().has_a_card_each && fake() == nullptr) GTEST_SKIP() << "needs the fake GPU";
    if (std::string_view(GetParam().transport) == "ucx" && std::getenv("TEST_UCX") == nullptr)
      GTEST_SKIP() << "needs the ucx transport, and TEST_UCX=1";
    // Each busy stream of a thread needs a queue. With so many, a process is slow to start.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", GetParam().has_threads ? "32" : "8", 1);
    // This makes the pieces short, but still long enough to be lent.
    if (fake() != nullptr) fake()->stated_bytes = (takes_turns() ? 250 : 800) << 20;
  }

  static bool takes_turns() { return std::string_view(GetParam().method) == "streams"; }

  /// So many elements of 4 bytes make several pieces.
  static std::size_t long_count() { return fake() != nullptr ? 290'003 : 12'000'003; }

  /// The fake has two cards, so with one each there are at most two ranks.
  static void run(int size, const std::function<void(Rank&)>& body, int casualties = 0) {
    const Setting& setting = GetParam();
    const auto as_rank = [&](Communicator& comm) {
      const int device = setting.has_a_card_each ? comm.rank() : 0;
      Rank rank(comm, device);
      if (comm.size() > 1) {
        EXPECT_EQ(rank.gpu.method(), setting.method);
      }
      body(rank);
    };
    if (setting.has_a_card_each) size = std::min(size, 2);
    if (setting.has_threads) return in_child([&] { stretto::run_threads(size, as_rank); });
    Job(size).run(as_rank, casualties, {.transport = setting.transport});
  }
};

inline auto settings() {
  return testing::Values(Setting{"threads", "kernels", true},
                         Setting{"cards", "kernels", false, true}, Setting{"processes", "streams"},
                         Setting{"hosts", "host", false, false, "ucx"});
}

inline std::string setting_name(const testing::TestParamInfo<Setting>& info) {
  return info.param.name;
}

inline Floats ramp(std::size_t count, int seed) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + seed) % 61);
  return values;
}

/// The sum of every rank's `ramp(count, seed + rank)`, times a factor.
inline Floats sum_of_ramps(std::size_t count, int seed, int size, float factor = 1) {
  Floats total(count);
  for (int rank = 0; rank < size; ++rank) {
    const Floats values = ramp(count, seed + rank);
    for (std::size_t i = 0; i < count; ++i) total[i] += factor * values[i];
  }
  return total;
}

}  // namespace test
