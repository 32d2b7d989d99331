#include <csignal>

#include "tests/bindings/nccl/peer.hpp"
#include "tests/enqueued/setting.hpp"
#include "tests/support/variable.hpp"

extern "C" {
ncclResult_t ncclCommWindowRegister(ncclComm_t, void*, std::size_t, void**, int);
ncclResult_t ncclDevCommCreate(ncclComm_t, const void*, void*);
}

namespace test {
namespace {

using Failures = NcclTest;

/// The stream is released, and the communicator then tells why.
void expect_failure(Peer& peer, ncclResult_t code, const std::string& words) {
  EXPECT_TRUE(is_error(next_state(peer.comm, ncclSuccess), code, words));
  peer.synchronize();
  EXPECT_TRUE(is_error(ncclCommFinalize(peer.comm), code, words));
}

TEST_F(Failures, AMismatchedCountIsNamed) {
  on_processes(2, [](Peer& peer) {
    peer.enqueue_sum(peer.comm, peer.upload(Bytes(64)), 10 - peer.rank);
    expect_failure(peer, ncclInvalidUsage, "count is 10 on rank 0 but 9 on rank 1");
    peer.barrier();
  });
}

TEST_F(Failures, AKilledRankIsNamed) {
  const auto body = [](Peer& peer) {
    if (peer.rank != 1) ok(peer.enqueue_sum(peer.comm, peer.upload_int(0)));
    peer.barrier();
    if (peer.rank == 1) raise(SIGKILL);
    expect_failure(peer, ncclRemoteError, "rank 1 has died");
  };
  on_processes(3, body, 1);
}

TEST_F(Failures, AWatchdogsAbortReleasesAThreadThatWaits) {
  on_processes(2, [](Peer& peer) {
    if (peer.rank == 0) ok(peer.enqueue_sum(peer.comm, peer.upload_int(0)));
    peer.barrier();
    if (peer.rank == 0) {
      {
        const std::jthread watchdog([&] { ok(ncclCommAbort(peer.comm)); });
        EXPECT_NE(ncclCommFinalize(peer.comm), ncclSuccess);
        peer.synchronize();
      }
      EXPECT_TRUE(is_error(ncclCommAbort(std::exchange(peer.comm, nullptr)), ncclInvalidArgument,
                           "destroyed or aborted"));
    } else {
      expect_failure(peer, ncclRemoteError, "rank 0");
    }
    peer.barrier();
  });
}

TEST_F(Failures, AnAbortAfterTheLastCallFailsNoPeer) {
  on_processes(2, [](Peer& peer) {
    EXPECT_EQ(peer.members_of(peer.comm), 3);
    if (peer.rank == 0) ok(ncclCommAbort(std::exchange(peer.comm, nullptr)));
    peer.barrier();
    if (peer.rank == 1) ok(ncclCommFinalize(peer.comm));
  });
}

TEST_F(Failures, AnAbortEndsAStartUpThatWaits) {
  in_child([] {
    ncclComm_t comm = nullptr;
    const ncclConfig_t config = config_with(0);
    const Variable no_limit("STRETTO_TIMEOUT", "0");
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, new_id(), 0, &config), ncclInProgress);
    EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
  });
}

/// Makes a blocking call, whose handle a watchdog aborts after `await_moment`, or else the parent.
void expect_abort_to_end(const std::function<ncclResult_t(ncclComm_t*)>& create,
                         const std::function<void()>& await_moment, ncclComm_t parent = nullptr) {
  ncclComm_t comm = nullptr;
  const std::jthread watchdog([&] {
    while (std::atomic_ref(comm).load() == nullptr) usleep(1000);
    await_moment();
    ok(ncclCommAbort(parent != nullptr ? parent : comm));
  });
  EXPECT_TRUE(is_error(create(&comm), ncclRemoteError, "aborted during its start-up"));
}

TEST_F(Failures, AnAbortEndsASplitAShrinkOrAGrowWhosePeerNeverCalls) {
  using Derive = ncclResult_t (*)(ncclComm_t, ncclComm_t*);
  const std::array<Derive, 3> ways{[](ncclComm_t parent, ncclComm_t* made) {
                                     return ncclCommSplit(parent, 0, 0, made, nullptr);
                                   },
                                   [](ncclComm_t parent, ncclComm_t* made) {
                                     return ncclCommShrink(parent, std::array{2}.data(), 1, made,
                                                           nullptr, 0);
                                   },
                                   [](ncclComm_t parent, ncclComm_t* made) {
                                     return ncclCommGrow(parent, 4, nullptr, -1, made, nullptr);
                                   }};
  for (std::size_t trial = 0; trial < 2 * ways.size(); ++trial) {
    on_processes(3, [&](Peer& peer) {
      peer.barrier();
      if (peer.rank == 0) {
        ncclComm_t parent = trial % 2 == 0 ? std::exchange(peer.comm, nullptr) : peer.comm;
        expect_abort_to_end([&](ncclComm_t* made) { return ways[trial / 2](parent, made); },
                            [] { usleep(20'000); }, trial % 2 == 0 ? parent : nullptr);
      }
      peer.barrier();
    });
  }
}

// Rank 0 waits for a peer that is stuck in the GPU's runtime, and rank 1 is that peer.
TEST_F(Failures, AnAbortEndsAnInitAfterTheRanksHaveMet) {
  if (fake() == nullptr) GTEST_SKIP() << "needs the fake GPU";
  on_bare_processes(2, [](Peer& peer) {
    const ncclUniqueId id = peer.share_new_id();
    // Without the listener's, which has yet to end on rank 0.
    const std::size_t threads = process_status("Threads") - (peer.rank == 0 ? 1 : 0);
    fake()->stalls_allocating = peer.rank == 1;
    const auto await_moment = [&] {
      while (peer.rank == 1 && fake()->stalled == 0) usleep(1000);
      peer.barrier();
      if (peer.rank == 1) peer.barrier();  // or its abort could end rank 0's init
    };
    expect_abort_to_end([&](ncclComm_t* made) { return ncclCommInitRank(made, 2, id, peer.rank); },
                        await_moment);
    // Rank 0's threads end while rank 1 is still stuck, and rank 1's once it is let go.
    fake()->stalls_allocating = false;
    while (process_status("Threads") > threads) usleep(1000);
    if (peer.rank == 0) peer.barrier();
  });
}

// Freeing the first would wait for the second's stream.
TEST_F(Failures, AGroupAbortsSeveralStuckCommunicators) {
  on_processes(2, [](Peer& peer) {
    if (fake() != nullptr) fake()->frees_wait = true;
    std::array<ncclComm_t, 2> comms{std::exchange(peer.comm, nullptr)};
    ok(ncclCommSplit(comms[0], 0, 0, &comms[1], nullptr));
    std::byte* data = peer.upload_int(0);
    peer.barrier();
    if (peer.rank == 0) {
      for (ncclComm_t comm : comms) ok(peer.enqueue_sum(comm, data));
      ok(ncclGroupStart());
      for (ncclComm_t comm : comms) ok(ncclCommAbort(comm));
      ok(ncclGroupEnd());
      peer.synchronize();
    } else {
      for (ncclComm_t comm : comms) {
        EXPECT_TRUE(is_error(next_state(comm, ncclSuccess), ncclRemoteError, "rank 0"));
        ok(ncclCommDestroy(comm));
      }
    }
    peer.barrier();
  });
}

TEST_F(Failures, AnAbortInAGroupDropsWhatTheGroupHoldsForIt) {
  on_processes(1, [](Peer& peer) {
    ok(ncclGroupStart());
    ok(peer.enqueue_sum(peer.comm, peer.upload_int(0)));
    ok(ncclCommAbort(std::exchange(peer.comm, nullptr)));
    EXPECT_TRUE(is_error(ncclGroupEnd(), ncclInvalidUsage, "aborted"));
    ncclComm_t unmade = nullptr;
    ok(ncclGroupStart());
    ok(ncclCommInitRank(&unmade, 2, new_id(), 0));
    ok(ncclCommAbort(unmade));
    EXPECT_TRUE(is_error(ncclGroupEnd(), ncclRemoteError, "aborted during its start-up"));
    EXPECT_EQ(unmade, nullptr);
  });
}

TEST_F(Failures, BadArgumentsAreNamedAndDoNoHarm) {
  on_processes(2, [](Peer& peer) {
    const auto rejects = [](ncclResult_t result, const char* words) {
      EXPECT_TRUE(is_error(result, ncclInvalidArgument, words)) << words;
    };
    std::byte* data = peer.upload(Bytes(64));
    ncclComm_t comm = peer.comm;
    const auto reduce = [&](int type, int op, int root) {
      return ncclReduce(data, data, 1, ncclDataType_t{type}, ncclRedOp_t{op}, root, comm, nullptr);
    };
    rejects(peer.enqueue_sum(nullptr, data), "ncclAllReduce: the communicator is null");
    rejects(peer.enqueue_sum(comm, nullptr), "null");
    rejects(reduce(12, ncclSum, 0), "type 12");
    rejects(reduce(-1, ncclSum, 0), "type -1");
    rejects(reduce(ncclInt8, -1, 0), "operator -1");
    rejects(reduce(ncclInt8, ncclSum, 2), "rank 2 is not in 0..1");
    rejects(ncclRecv(data, 1, ncclInt8, -1, comm, nullptr), "rank -1");
    rejects(ncclCommCount(comm, nullptr), "null");

    ncclRedOp_t op{};
    const std::int64_t weight = 2;
    ok(ncclRedOpCreatePreMulSum(&op, &weight, ncclInt64, ncclScalarHostImmediate, comm));
    rejects(reduce(ncclFloat64, op, 0), "made for type 4");
    ok(ncclRedOpDestroy(op, comm));
    rejects(reduce(ncclInt64, op, 0), "not one that");
    rejects(ncclRedOpDestroy(ncclSum, comm), "operator 0");

    ncclComm_t other = comm;
    ncclConfig_t config = config_with(7);
    rejects(ncclCommSplit(comm, 0, 0, &other, &config), "blocking is 7");
    EXPECT_EQ(other, nullptr);
    config.magic = 0;
    rejects(ncclCommSplit(comm, 0, 0, &other, &config), "INITIALIZER");
    rejects(ncclCommSplit(comm, -2, 0, &other, nullptr), "color -2");
    rejects(ncclCommShrink(comm, &peer.rank, 1, &other, nullptr, 0), "must not call");
    rejects(ncclCommShrink(comm, &peer.size, 1, &other, nullptr, 0), "excluded rank 2");
    rejects(ncclCommInitRank(&other, 2, {}, 0), "not from Stretto's ncclGetUniqueId");
    rejects(ncclCommInitRank(&other, 2, {}, 2), "rank 2 is not among 2 ranks");
    rejects(ncclCommInitAll(&other, 1, std::array{99}.data()), "device 99");
    EXPECT_EQ(other, nullptr);
    EXPECT_EQ(peer.members_of(comm), 3);
  });
}

TEST_F(Failures, AGroupWithABadCallOrASimulatedEndEnqueuesNothing) {
  on_processes(2, [](Peer& peer) {
    std::byte* data = peer.upload_int(0);
    if (peer.rank == 0) {
      ok(ncclGroupStart());
      ok(peer.enqueue_sum(peer.comm, data));
      EXPECT_EQ(ncclSend(data, 1, ncclInt8, 5, peer.comm, nullptr), ncclInvalidArgument);
      EXPECT_TRUE(is_error(ncclGroupEnd(), ncclInvalidArgument, "ncclGroupEnd: rank 5"));
      ok(ncclGroupStart());
      ok(peer.enqueue_sum(peer.comm, data));
      EXPECT_TRUE(is_error(ncclGroupSimulateEnd(nullptr), ncclInvalidUsage, "not supported"));
      EXPECT_TRUE(is_error(ncclGroupEnd(), ncclInvalidUsage, "no group"));
    }
    EXPECT_EQ(peer.members_of(peer.comm), 3);
  });
}

TEST_F(Failures, WhatIsNotServedSaysSo) {
  on_processes(1, [](Peer& peer) {
    const auto refuses = [](ncclResult_t result, const char* words) {
      EXPECT_TRUE(is_error(result, ncclInvalidUsage, words)) << words;
    };
    void* result = nullptr;
    refuses(ncclCommWindowRegister(peer.comm, peer.upload_int(0), 4, &result, 0), "windows");
    refuses(ncclDevCommCreate(peer.comm, nullptr, &result), "the device API is not supported");
    const ncclEncryptionConfig_t secure{sizeof secure, NCCL_API_MAGIC, NCCL_VERSION_CODE, 1};
    refuses(ncclSetEncryption(&secure), "encryption");
    const ncclCollConfig_t config{sizeof config, NCCL_API_MAGIC, NCCL_VERSION_CODE, {}, &result};
    refuses(ncclAllGatherConfig(nullptr, nullptr, 0, ncclInt8, peer.comm, nullptr, &config),
            "launchCompletionEvent");
    ncclRedOp_t op{};
    const std::int64_t weight = (std::int64_t{1} << 53) + 1;
    refuses(ncclRedOpCreatePreMulSum(&op, &weight, ncclInt64, ncclScalarHostImmediate, peer.comm),
            "2^53");
    ncclUniqueId id{};
    const Variable address("NCCL_COMM_ID", "127.0.0.1:1");
    refuses(ncclGetUniqueId(&id), "NCCL_COMM_ID");
  });
}

}  // namespace
}  // namespace test
