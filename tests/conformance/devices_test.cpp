// What is particular to GPU buffers. With STRETTO_TRANSPORT=hip the other trials use them too.
#include <stretto/stretto.h>

#include <cstring>
#include <numeric>

#include "collectives/engines/piece_engine.hpp"
#include "collectives/messages/chunks.hpp"
#include "tests/support/trial.hpp"

namespace test {
namespace {

using stretto::DeviceBuffer;
using stretto::DeviceStream;
using stretto::detail::longest_message_bytes;
using stretto::detail::longest_unannounced_bytes;
using Floats = std::vector<float>;

class Devices : public testing::Test {
  void SetUp() override {
    try {
      const DeviceStream any;
    } catch (const stretto::Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

Floats ramp(std::size_t count, int seed) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + seed) % 61);
  return values;
}

DeviceBuffer<float> upload(Communicator& comm, const Floats& values) {
  DeviceBuffer<float> buffer(values.size());
  comm.copy(values, buffer);
  return buffer;
}

Floats download(Communicator& comm, const DeviceBuffer<float>& buffer) {
  Floats values(buffer.size());
  comm.copy(buffer, values);
  return values;
}

bool can_fuse(const Communicator& comm) {
  return comm.transport() == "threads" || comm.transport() == "shm";
}

bool has_gpu_kernel(const Trial& trial) {
  using stretto::detail::OperatorRow;
  return !reduces(trial.kind) ||
         (trial.type != STRETTO_OPAQUE &&
          stretto::detail::operator_of(trial.op.code).has(OperatorRow::runs_on_gpu));
}

TEST_F(Devices, EveryTypeAndOperatorIsFusedToTheHostsBits) {
  on_sizes({1, 2, 3, 4, 7}, [](Communicator& comm) {
    std::uint64_t seed = 0;
    for (const stretto_type type : all_types()) {
      std::vector<stretto::Operator> ops = operators_for(type);
      for (const stretto::Operator op : weighted_sums_for(type)) ops.push_back(op);
      for (const stretto::Operator op : ops) {
        const stretto_kind kind = ++seed % 4 == 0 ? STRETTO_REDUCE_SCATTER : STRETTO_ALL_REDUCE;
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = 1104 + seed % 2,
                                  .type = type,
                                  .op = op,
                                  .seed = seed,
                                  .on_gpu = true}));
        if (can_fuse(comm)) {
          EXPECT_EQ(comm.last_algorithm() == "fused", type != STRETTO_OPAQUE);
        }
      }
    }
  });
}

TEST_F(Devices, EveryPairOf8BitFloats) {
  on_ranks(1, [](Communicator& comm) { EXPECT_TRUE(combines_every_f8_pair(comm, true)); });
}

TEST_F(Devices, AWeightOnTheDeviceFollowsItsStream) {
  on_ranks(2, [](Communicator& comm) {
    const DeviceStream stream;
    const Floats weight{static_cast<float>(2 + comm.rank())};
    DeviceBuffer<float> weight_on_device = upload(comm, {0});
    DeviceBuffer<float> buffer = upload(comm, {1, 2});
    const stretto::Operator op = stretto::weighted_sum(weight_on_device.data());
    stretto::Request filled = comm.on(stream).async().copy(weight, weight_on_device);
    comm.on(stream).all_reduce(buffer, op);
    filled.wait();
    Floats values = download(comm, buffer);
    EXPECT_EQ(values, (Floats{5, 10}));
    comm.all_reduce(values, op);
    EXPECT_EQ(values, (Floats{25, 50}));
  });
}

TEST_F(Devices, TheOrderHoldsUpToAndPastTheMostRanksOfAKernel) {
  on_sizes({8, 13, 16, 31, 32, 33}, [](Communicator& comm) {
    for (const stretto_kind kind : {STRETTO_ALL_REDUCE, STRETTO_SCAN, STRETTO_ALL_TO_ALL_V})
      EXPECT_TRUE(passes(comm, {.kind = kind, .count = 300, .on_gpu = true}));
  });
}

TEST_F(Devices, EveryKindOfCallIsFusedFromAnyAllocator) {
  on_sizes({1, 2, 3, 5}, [](Communicator& comm) {
    for (std::uint64_t seed = 0; seed < 90; ++seed) {
      Trial trial = random_trial(seed * 8 + comm.size(), comm.size(), 9000);
      trial.count += 1;
      trial.on_gpu = true;
      trial.memory = seed % 2 == 0 ? Memory::ordinary : Memory::allocated;
      if ((seed + comm.rank()) % 3 != 0) trial.allocate_on_gpu = allocate_unseen;
      EXPECT_TRUE(passes(comm, trial));
      if (can_fuse(comm) && has_gpu_kernel(trial)) {
        EXPECT_EQ(comm.last_algorithm(), "fused") << "seed " << trial.seed;
      }
    }
  });
}

TEST_F(Devices, ARankWithNothingToGiveOrTakeDoesNotStopAFusedCall) {
  on_ranks(3, [](Communicator& comm) {
    const std::size_t count = comm.rank() == 0 ? 0 : 100;
    const std::array<std::size_t, 3> counts{0, count, count};
    DeviceBuffer<float> data = upload(comm, ramp(2 * count, 0));
    comm.all_to_all_v(data, {counts}, data, {counts});
    EXPECT_EQ(comm.last_algorithm() == "fused", can_fuse(comm));
    const Floats block = ramp(count, comm.rank() == 2 ? 100 : 0);
    Floats expected = block;
    expected.insert(expected.end(), block.begin(), block.end());
    EXPECT_EQ(download(comm, data), expected);
  });
}

TEST_F(Devices, BlocksThatDifferAreNamedBeforeAnythingIsWritten) {
  on_ranks(2, [](Communicator& comm) {
    if (!can_fuse(comm)) return;
    Communicator doomed = comm.duplicate();
    const std::array<std::size_t, 2> given{4, 4};
    const std::array<std::size_t, 2> taken{comm.rank() == 1 ? 3U : 4U, 4};
    const DeviceBuffer<float> in = upload(comm, ramp(8, 1));
    DeviceBuffer<float> out = upload(comm, Floats(8));
    EXPECT_TRUE(fails_with(ErrorCode::mismatch, {"count is 4 on rank 0 but 3 on rank 1"},
                           [&] { doomed.all_to_all_v(in, {given}, out, {taken}); }));
    EXPECT_EQ(download(comm, out), Floats(8));
  });
}

// The operands are of every kind, NaNs and subnormal numbers too.
template <class Wire>
void compare_compressed_with_host(Communicator& comm) {
  constexpr std::size_t count = 9001;
  const int next = (comm.rank() + 1) % comm.size();
  const std::size_t all = count * comm.size();
  Floats values(all);
  std::memcpy(values.data(), random_elements(STRETTO_F32, all, comm.rank()).data(), 4 * all);
  const auto compare = [&](std::size_t given, std::size_t taken, const auto& call) {
    Floats host(taken, 1);
    DeviceBuffer<float> in = upload(comm, values);
    DeviceBuffer<float> out = upload(comm, host);
    call(std::span(values).first(given), std::span(host));
    call(in.subspan(0, given), out.subspan(0, taken));
    EXPECT_EQ(std::memcmp(download(comm, out).data(), host.data(), 4 * taken), 0);
  };
  auto wire = comm.compressed<Wire>();
  compare(count, count, [&](auto in, auto out) { wire.all_reduce(in, out, stretto::average); });
  compare(count, count, [&](auto in, auto out) { wire.exclusive_scan(in, out, stretto::sum); });
  compare(all, count, [&](auto in, auto out) { wire.reduce_scatter(in, out, stretto::max); });
  compare(all, count, [&](auto in, auto out) { wire.scatter(in, out, 1); });
  compare(count, all, [&](auto in, auto out) { wire.gather(in, out, 2); });
  compare(all, all, [&](auto in, auto out) { wire.all_to_all(in, out); });
  EXPECT_EQ(comm.last_algorithm() == "fused", can_fuse(comm));
  compare(count, count + 1, [&](auto in, auto out) {
    wire.send_recv(in, next, out, stretto::any_source);
    comm.barrier();
  });
}

TEST_F(Devices, CompressionGivesTheHostsBits) {
  on_ranks(3, compare_compressed_with_host<stretto::f16>);
  on_ranks(3, compare_compressed_with_host<stretto::bf16>);
}

TEST_F(Devices, ManyMessagesAtOnceReachTheirOwnReceives) {
  on_ranks(2, [](Communicator& comm) {
    constexpr int messages = 40;  // more than there are relays for on a small device
    constexpr std::size_t count = 5001;
    const Floats values = ramp(messages * count, comm.rank());
    const DeviceBuffer<float> in = upload(comm, values);
    DeviceBuffer<float> out(values.size() + 1);
    for (const int peer : {1 - comm.rank(), comm.rank()}) {
      std::vector<stretto::Request> requests;
      for (int sent = 0, received = messages - 1; sent < messages; ++sent, --received) {
        requests.push_back(comm.async().send(in.subspan(sent * count, count), peer, sent));
        requests.push_back(
            comm.async().recv(out.subspan(1 + received * count, count), peer, received));
      }
      for (stretto::Request& request : requests) request.wait();
      const Floats got = download(comm, out);
      EXPECT_TRUE(Floats(got.begin() + 1, got.end()) == ramp(values.size(), peer));
    }
  });
}

TEST_F(Devices, AShortSendEndsBeforeItsReceiveIsPosted) {
  on_ranks(2, [](Communicator& comm) {
    DeviceBuffer<float> data = upload(comm, ramp(100, comm.rank()));
    comm.send(data, 1 - comm.rank());
    comm.recv(data, 1 - comm.rank());
    EXPECT_EQ(download(comm, data), ramp(100, 1 - comm.rank()));
  });
}

TEST_F(Devices, LongCallsWhereverTheRanksKeepTheirBuffers) {
  on_ranks(3, [](Communicator& comm) {
    std::uint64_t seed = 0;
    for (const stretto_kind kind : data_kinds()) {
      for (const Memory memory : {Memory::allocated, Memory::mixed}) {
        const std::size_t blocks = is_personal(kind) || collects(kind) ? 3 : 1;
        ++seed;
        EXPECT_TRUE(passes(comm, {.kind = kind,
                                  .count = longest_unannounced_bytes / 8 / blocks + 1 + seed % 2,
                                  .type = STRETTO_U64,
                                  .root = static_cast<int>(seed % 3),
                                  .placing = static_cast<Placing>(seed % 3),
                                  .memory = memory,
                                  .seed = seed,
                                  .on_gpu = true}));
      }
    }
  });
}

TEST_F(Devices, MessagesGoBetweenAnyMemories) {
  on_ranks(2, [](Communicator& comm) {
    for (const std::size_t count :
         {std::size_t{0}, std::size_t{5}, std::size_t{1'300'000}, longest_message_bytes / 4 + 1}) {
      for (const int on_device : {0b01, 0b10, 0b11}) {
        const bool is_on_device = (on_device >> comm.rank() & 1) != 0;
        Floats values = ramp(count + 2 * comm.rank(), comm.rank());
        DeviceBuffer<float> buffer = upload(comm, values);
        if (comm.rank() == 0) {
          is_on_device ? comm.send(buffer, 1) : comm.send(values, 1);
          continue;
        }
        Floats expected = ramp(count, 0);
        expected.insert(expected.end(), values.end() - 2, values.end());
        EXPECT_EQ(comm.probe<float>(0).count, count);
        EXPECT_EQ((is_on_device ? comm.recv(buffer, 0) : comm.recv(values, 0)).count, count);
        EXPECT_TRUE((is_on_device ? download(comm, buffer) : values) == expected);
      }
    }
  });
}

TEST_F(Devices, AMessageFollowsItsStreamAndKeepsItsPlace) {
  on_ranks(2, [](Communicator& comm) {
    const DeviceStream stream;
    const Floats first = ramp(1 << 20, 1);
    Floats second = ramp(3, 2);
    DeviceBuffer<float> buffer = upload(comm, Floats(first.size()));
    if (comm.rank() == 0) {
      stretto::Request filled = comm.on(stream).async().copy(first, buffer);
      stretto::Request sent = comm.on(stream).async().send(buffer, 1);
      comm.send(second, 1);
      sent.wait();
      filled.wait();
    } else {
      EXPECT_EQ(comm.recv(buffer, 0).count, first.size());
      EXPECT_EQ(comm.recv(second, 0).count, second.size());
      EXPECT_TRUE(download(comm, buffer) == first);
    }
  });
}

TEST_F(Devices, CompressionAndStreams) {
  on_ranks(2, [](Communicator& comm) {
    const Floats values = ramp(700'000, 0);
    Floats doubled = values;
    for (float& value : doubled) value *= 2;
    DeviceBuffer<float> in = upload(comm, values);
    DeviceBuffer<float> out(values.size());
    const int peer = 1 - comm.rank();
    comm.compressed<stretto::bf16>().all_reduce(in, out, stretto::sum);
    EXPECT_TRUE(download(comm, out) == doubled);
    comm.compressed<stretto::f16>().send_recv(in, peer, out, peer);
    EXPECT_TRUE(download(comm, out) == values);

    comm.push(in, 3);
    comm.reduce(stretto::FromStream<float>{3, values.size()}, out, stretto::sum, 0);
    EXPECT_TRUE(download(comm, out) == (comm.rank() == 0 ? doubled : values));
    comm.push(doubled, 4);
    comm.pull(in, 4);
    EXPECT_TRUE(download(comm, in) == doubled);
  });
}

TEST_F(Devices, CombineTakesAnyMemoriesAndFunctions) {
  on_ranks(1, [](Communicator& comm) {
    const Floats values = ramp(600'001, 0);
    DeviceBuffer<float> left = upload(comm, values);
    DeviceBuffer<float> out(values.size());
    comm.combine(left, left, out, stretto::sum);
    comm.combine(values, out, out, stretto::sum);
    comm.combine(out, left, left, [](float a, float b) { return a - 2 * b; });
    EXPECT_TRUE(download(comm, left) == values);
  });
}

TEST_F(Devices, AMismatchNamesTheCallWhateverTheMemoryAndLength) {
  constexpr std::size_t long_count = longest_unannounced_bytes / sizeof(float) + 1;
  for (const std::size_t count : {std::size_t{11}, long_count}) {
    for (const bool is_mixed : {false, true}) {
      on_ranks(2, [&](Communicator& comm) {
        Floats values(comm.rank() == 0 ? 10 : count);
        DeviceBuffer<float> buffer(values.size());
        EXPECT_TRUE(
            fails_with(ErrorCode::mismatch, {"call 1 (all_reduce): count is 10 on rank 0"}, [&] {
              is_mixed&& comm.rank() == 1 ? comm.all_reduce(values, stretto::sum)
                                          : comm.all_reduce(buffer, stretto::sum);
            }));
      });
    }
  }
}

TEST_F(Devices, TheCApiRecognisesRawPointers) {
  const auto body = [](stretto_comm* comm, void* /*context*/) {
    DeviceBuffer<float> buffer(2);
    std::array values{1.0F, 2.0F};
    int status = stretto_copy(comm, values.data(), buffer.data(), 2, STRETTO_F32, nullptr);
    status |= stretto_all_reduce(comm, buffer.data(), buffer.data(), 2, STRETTO_F32,
                                 stretto_builtin(STRETTO_SUM), nullptr);
    EXPECT_STREQ(stretto_last_algorithm(comm), "fused");
    // No kernel knows the order of a user's type, whatever the operator's code.
    const auto keep_left = [](void*, const void*, std::size_t, void*) {};
    status |= stretto_all_reduce(comm, buffer.data(), buffer.data(), 2, STRETTO_BYTES(4),
                                 {STRETTO_MIN, 1, keep_left, nullptr}, nullptr);
    EXPECT_STRNE(stretto_last_algorithm(comm), "fused");
    status |= stretto_copy(comm, buffer.data(), values.data(), 2, STRETTO_F32, nullptr);
    EXPECT_EQ(values[1], 6);
    return status;
  };
  stretto_options options{};
  options.transport = "threads";
  EXPECT_EQ(stretto_run_threads(3, body, nullptr, &options), STRETTO_OK) << stretto_last_error();
}

TEST_F(Devices, MisuseAndExhaustionSaySo) {
  EXPECT_FALSE(stretto::devices().at(0).name.empty());
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"device 99 is not in 0.."},
                         [] { DeviceBuffer<int>(1, 99); }));
  EXPECT_TRUE(fails_with(ErrorCode::system, {"allocate 1125899906842624 bytes", "out of memory"},
                         [] { DeviceBuffer<char>(std::size_t{1} << 50); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_argument, {"subspan"},
                         [] { static_cast<void>(DeviceBuffer<int>(4).subspan(2, 3)); }));
  on_ranks(2, [](Communicator& comm) { EXPECT_TRUE(passes(comm, {.count = 10, .on_gpu = true})); });
}

}  // namespace
}  // namespace test
