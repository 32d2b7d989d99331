#include <stretto/stretto.h>

#include <thread>

#include "tests/enqueued/setting.hpp"

namespace test {
namespace {

class Enqueued : public InEachSetting {};
INSTANTIATE_TEST_SUITE_P(, Enqueued, settings(), setting_name);

TEST_P(Enqueued, RandomCallsGiveTheHostsBits) {
  for (const int size : {1, 2, 3, 7}) {
    run(size, [](Rank& own) {
      for (std::uint64_t seed = 0; seed < 60; ++seed) {
        ASSERT_TRUE(own.passes(random_trial(seed * 8 + own.size, own.size, 20000)));
      }
    });
  }
}

TEST_P(Enqueued, EveryTypeAndOperatorGivesTheHostsBits) {
  run(3, [](Rank& own) {
    for (const stretto_type type : all_types()) {
      for (const stretto::Operator op : operators_for(type)) {
        ASSERT_TRUE(own.passes({.count = 301, .type = type, .op = op}));
      }
    }
  });
}

TEST_P(Enqueued, LongCallsGoInPieces) {
  run(3, [](Rank& own) {
    std::uint64_t seed = 0;
    const std::size_t count = fake() != nullptr ? long_count() : long_count() / 8;
    for (const stretto_kind kind : data_kinds()) {
      const auto placing = static_cast<Placing>(++seed % 3);
      ASSERT_TRUE(
          own.passes({kind, count, STRETTO_U32, stretto::sum, 1, placing, {}, {}, seed % 2 * 15}));
    }
    for (const stretto_kind kind : {STRETTO_ALL_REDUCE, STRETTO_BCAST}) {
      ASSERT_TRUE(own.passes({kind, 600'001, STRETTO_F32, stretto::sum, 1, Placing::mixed}));
    }
  });
}

TEST_P(Enqueued, CallsReturnBeforeThePeersHaveMadeTheirs) {
  run(3, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(ramp(1000, own.rank));
    for (int turn = 0; turn < own.size; ++turn) {
      own.comm.barrier();
      for (int call = 0; call < 4 && turn == own.rank; ++call)
        own.on().all_reduce(data, stretto::sum);
    }
    const auto ranks = static_cast<float>(own.size);
    EXPECT_EQ(own.download(data), sum_of_ramps(1000, 0, own.size, ranks * ranks * ranks));
  });
}

TEST_P(Enqueued, CallsKeepTheirOrderAcrossStreams) {
  run(3, [](Rank& own) {
    const DeviceStream other(own.device);
    DeviceBuffer<float> data = own.upload(ramp(5000, own.rank));
    DeviceBuffer<float> copied = own.upload(Floats(5000));
    own.comm.barrier();
    own.gpu.on(other).all_reduce(data, stretto::sum);
    for (int call = 0; call < 9; ++call)
      own.gpu.on(call % 2 == 0 ? own.stream : other).all_reduce(data, stretto::average);
    own.gpu.on(other).copy(data, copied);
    own.gpu.finish();
    EXPECT_EQ(own.download(copied), sum_of_ramps(5000, 0, own.size));
  });
}

TEST_P(Enqueued, ABatchOfMessagesCannotDeadlock) {
  for (const int size : {1, 4}) {
    run(size, [](Rank& own) {
      const DeviceStream other(own.device);
      const auto long_one = own.upload(ramp(long_count(), own.rank));
      const auto short_one = own.upload(ramp(7, own.rank));
      auto first = own.upload(Floats(long_count()));
      auto second = own.upload(Floats(7));
      auto third = own.upload(Floats(7));
      own.comm.barrier();
      stretto::batch([&] {
        own.gpu.on(other).send(long_one, own.next());
        own.on().send(short_one, own.next());
        stretto::batch([&] { own.on().recv(first, own.previous()); });
        own.on().recv(second, own.previous());
      });
      own.on().send_recv(second, own.previous(), third, own.next());
      EXPECT_TRUE(own.download(first) == ramp(long_count(), own.previous()));
      EXPECT_EQ(own.download(second), ramp(7, own.previous()));
      EXPECT_EQ(own.download(third), ramp(7, own.rank));
    });
  }
}

TEST_P(Enqueued, TheNullRankEndsAChain) {
  run(3, [](Rank& own) {
    const DeviceBuffer<float> mine = own.upload(ramp(300, own.rank));
    DeviceBuffer<float> halo = own.upload(Floats(300));
    own.comm.barrier();
    own.on().send(mine, stretto::null_rank);
    own.on().send_recv(mine, own.rank + 1 < own.size ? own.rank + 1 : stretto::null_rank, halo,
                       own.rank > 0 ? own.rank - 1 : stretto::null_rank);
    EXPECT_EQ(own.download(halo), own.rank > 0 ? ramp(300, own.rank - 1) : Floats(300));
    own.comm.barrier();  // on threads, freeing memory would hold up a rank that has yet to launch
  });
}

TEST_P(Enqueued, RanksMayBatchTheirCommunicatorsInDifferentOrders) {
  run(2, [](Rank& own) {
    DeviceCommunicator second(own.comm, own.device);
    const auto mine = own.upload(ramp(9, own.rank));
    auto theirs = own.upload(Floats(9));
    own.comm.barrier();
    stretto::batch([&] {
      (own.rank == 0 ? own.gpu : second).on(own.stream).send(mine, own.next());
      (own.rank == 0 ? second : own.gpu).on(own.stream).recv(theirs, own.next());
    });
    EXPECT_EQ(own.download(theirs), ramp(9, own.next()));
  });
}

TEST_P(Enqueued, MessagesBetweenSomeRanksMixWithCollectives) {
  run(3, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(ramp(300, own.rank));
    DeviceBuffer<float> total = own.upload(Floats(300));
    own.comm.barrier();
    for (int step = 0; step < 3; ++step) {
      if (own.rank == 0) own.on().send(data, 1);
      if (own.rank == 1) own.on().recv(data, 0);
      own.on().all_reduce(data, total, stretto::max);
    }
    Floats expected = ramp(300, 0);
    const Floats third = ramp(300, own.size > 2 ? 2 : 0);
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = std::max(expected[i], third[i]);
    EXPECT_EQ(own.download(total), expected);
  });
}

TEST_P(Enqueued, CompressionRoundsAsOnTheHost) {
  run(3, [](Rank& own) {
    for (const std::size_t count : {std::size_t{33}, std::size_t{1'100'000}}) {
      Floats values = ramp(count, own.rank);
      for (float& value : values) value /= 7;
      DeviceBuffer<float> summed = own.upload(values);
      DeviceBuffer<float> spread = own.upload(values);
      Floats expected_sum = values;
      own.comm.compressed<stretto::bf16>().all_reduce(expected_sum, stretto::sum);
      own.comm.compressed<stretto::f16>().bcast(values, 1);
      own.comm.barrier();
      own.on().compressed<stretto::bf16>().all_reduce(summed, stretto::sum);
      own.on().compressed<stretto::f16>().bcast(spread, 1);
      EXPECT_TRUE(own.download(summed) == expected_sum);
      EXPECT_TRUE(own.download(spread) == values);
    }
  });
}

TEST_P(Enqueued, AWeightIsReadWhenTheCallRuns) {
  run(3, [](Rank& own) {
    const auto own_weight = static_cast<float>(own.rank + 2);
    DeviceBuffer<float> data = own.upload(Floats(99, 1));
    DeviceBuffer<float> weight = own.upload({0});
    const DeviceBuffer<float> later_weight = own.upload({own_weight});
    own.comm.barrier();
    own.on().copy(later_weight, weight);
    own.on().all_reduce(data, own.rank == 0 ? stretto::weighted_sum(own_weight)
                                            : stretto::weighted_sum(weight.data()));
    EXPECT_EQ(own.download(data), Floats(99, own.size == 3 ? 9 : 5));
  });
}

TEST_P(Enqueued, ItsThreadRunsNoContinuationOfTheParents) {
  run(2, [](Rank& own) {
    std::thread::id runner;
    std::array<int, 1> word{};
    stretto::Request request = own.comm.async().recv(word, own.previous()).then([&] {
      runner = std::this_thread::get_id();
    });
    own.comm.send(std::array{1}, own.next());
    for (int call = 0; call < 50; ++call) own.on().barrier();
    own.gpu.finish();
    request.wait();
    // Ranks that are threads may help each other.
    EXPECT_TRUE(GetParam().has_threads || runner == std::this_thread::get_id());
  });
}

TEST_P(Enqueued, MisuseIsRefusedAndLeavesItUsable) {
  run(2, [](Rank& own) {
    DeviceBuffer<float> data = own.upload(ramp(8, own.rank));
    Floats on_host(8);
    const auto is_refused = [](const char* words, const std::function<void()>& call) {
      return fails_with(ErrorCode::invalid_argument, {words}, call);
    };
    EXPECT_TRUE(is_refused("can reach", [&] { own.on().bcast(on_host, 0); }));
    EXPECT_TRUE(is_refused("root 2", [&] { own.on().bcast(data, 2); }));
    EXPECT_TRUE(is_refused("no enqueued form", [&] { own.on().all_reduce(data, std::plus()); }));
    EXPECT_TRUE(is_refused("no tag", [&] { own.on().send(data, own.next(), 3); }));
    EXPECT_TRUE(is_refused("names its peer", [&] { own.on().recv(data, stretto::any_source); }));
    EXPECT_TRUE(is_refused("in its batch", [&] {
      stretto::batch([&] {
        own.on().all_reduce(data, stretto::sum);
        own.on().send(data, own.rank);
      });
    }));
    EXPECT_TRUE(is_refused("root 2", [&] {
      stretto::batch([&] {
        own.on().all_reduce(data, stretto::sum);
        own.on().bcast(data, 2);
      });
    }));
    own.comm.barrier();
    own.on().all_reduce(data, stretto::sum);
    EXPECT_EQ(own.download(data), sum_of_ramps(8, 0, 2));
  });
}

class EnqueuedOnThreads : public InEachSetting {};
INSTANTIATE_TEST_SUITE_P(, EnqueuedOnThreads, testing::Values(Setting{"threads", "kernels", true}),
                         setting_name);

TEST_P(EnqueuedOnThreads, MoreRanksThanAKernelListsGoThroughTheHost) {
  in_child([] {
    stretto::run_threads(19, [](Communicator& comm) {
      Rank own(comm, 0);
      EXPECT_EQ(own.gpu.method(), "host");
      std::uint64_t seed = 0;
      for (const stretto_kind kind : data_kinds())
        ASSERT_TRUE(own.passes({.kind = kind, .count = 41, .seed = ++seed}));
    });
  });
}

TEST_P(EnqueuedOnThreads, CardsWithoutPeerAccessGoThroughTheHost) {
  if (fake() == nullptr) GTEST_SKIP() << "needs the fake GPU";
  in_child([] {
    for (const bool has_peer_access : {true, false}) {
      fake()->has_peer_access = has_peer_access;
      stretto::run_threads(4, [&](Communicator& comm) {
        Rank own(comm, comm.rank() % 2);
        EXPECT_EQ(own.gpu.method(), has_peer_access ? "kernels" : "host");
        for (const stretto_kind kind : {STRETTO_ALL_REDUCE, STRETTO_BCAST})
          EXPECT_TRUE(own.passes({.kind = kind, .count = 200'000, .root = 2}));
      });
    }
  });
}

TEST_P(EnqueuedOnThreads, OneThreadDrivesAllRanksInC) {
  in_child([] {
    constexpr int size = 2;
    std::array<stretto_comm*, size> comms{};
    std::array<stretto_comm*, size> gpus{};
    std::array<stretto_comm*, size> views{};
    const std::array<DeviceStream, size> streams{DeviceStream(), DeviceStream()};
    std::array<DeviceBuffer<float>, size> data{DeviceBuffer<float>(5), DeviceBuffer<float>(5)};
    ASSERT_EQ(stretto_make_thread_comms(size, nullptr, comms.data()), STRETTO_OK);
    std::thread other([&] { EXPECT_EQ(stretto_enqueuing(comms[1], 0, &gpus[1]), STRETTO_OK); });
    EXPECT_EQ(stretto_enqueuing(comms[0], 0, gpus.data()), STRETTO_OK);
    other.join();
    ASSERT_EQ(stretto_batch_begin(), STRETTO_OK);
    for (int rank = 0; rank < size; ++rank) {
      ASSERT_EQ(stretto_copy(comms[rank], ramp(5, rank).data(), data[rank].data(), 5, STRETTO_F32,
                             nullptr),
                STRETTO_OK);
      ASSERT_EQ(stretto_on_device_stream(gpus[rank], streams[rank].native(), &views[rank]), 0);
      ASSERT_EQ(stretto_all_reduce(views[rank], data[rank].data(), data[rank].data(), 5,
                                   STRETTO_F32, stretto_builtin(STRETTO_SUM), nullptr),
                STRETTO_OK);
    }
    ASSERT_EQ(stretto_batch_end(), STRETTO_OK);
    EXPECT_EQ(stretto_batch_end(), STRETTO_INVALID_ARGUMENT);
    EXPECT_EQ(stretto_check(comms[0]), STRETTO_INVALID_ARGUMENT);
    for (int rank = 0; rank < size; ++rank) {
      Floats result(5);
      ASSERT_EQ(stretto_finish(gpus[rank]), STRETTO_OK);
      ASSERT_EQ(
          stretto_copy(comms[rank], data[rank].data(), result.data(), 5, STRETTO_F32, nullptr),
          STRETTO_OK);
      EXPECT_EQ(result, sum_of_ramps(5, 0, size));
    }
    for (const auto& handles : {views, gpus, comms})
      std::ranges::for_each(handles, stretto_comm_free);
  });
}

TEST_P(Enqueued, ARootMayCopyWhatItBroadcastsInTheSameBatch) {
  for (const std::size_t count : {std::size_t{5}, long_count()}) {
    run(3, [&](Rank& own) {
      DeviceBuffer<float> data = own.upload(ramp(count, own.rank));
      DeviceBuffer<float> copy = own.upload(Floats(count));
      own.comm.barrier();
      stretto::batch([&] {
        own.on().bcast(data, 1);
        own.on().copy(data, copy);
      });
      EXPECT_TRUE(own.download(data) == ramp(count, 1));
      EXPECT_TRUE(own.download(copy) == ramp(count, 1));
      own.comm.barrier();
    });
  }
}

}  // namespace
}  // namespace test
