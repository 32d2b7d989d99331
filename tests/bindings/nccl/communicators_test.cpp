#include <csignal>

#include "tests/bindings/nccl/peer.hpp"
#include "tests/enqueued/setting.hpp"

namespace test {
namespace {

using Communicators = NcclTest;

int ask(ncclResult_t (*question)(ncclComm_t, int*), ncclComm_t comm) {
  int answer = -1;
  ok(question(comm, &answer));
  return answer;
}

/// One thread makes the calls of all ranks, and then ends the communicators.
void expect_members(std::vector<Peer>& peers, const std::vector<ncclComm_t>& comms,
                    const std::vector<int>& members) {
  std::vector<std::byte*> data;
  data.reserve(peers.size());
  for (Peer& peer : peers) data.push_back(peer.upload_int(1 << peer.rank));
  ok(ncclGroupStart());
  for (Peer& peer : peers) {
    ok(peer.enqueue_sum(comms[peer.rank], data[peer.rank]));
    ok(ncclCommFinalize(comms[peer.rank]));
  }
  ok(ncclGroupEnd());
  for (Peer& peer : peers) EXPECT_EQ(peer.download_int(data[peer.rank]), members[peer.rank]);
  for (ncclComm_t comm : comms) ok(ncclCommDestroy(comm));
}

TEST_F(Communicators, OneThreadMakesSplitsAndDrivesSeveralRanks) {
  in_child([] {
    std::vector<Peer> peers = make_peers(3);
    std::vector<ncclComm_t> all(3), first(3), second(3);
    ok(ncclCommInitAll(all.data(), 3, std::array{0, 0, 0}.data()));
    ok(ncclGroupStart());
    for (int rank = 0; rank < 3; ++rank) {
      ok(ncclCommSplit(all[rank], rank % 2, 0, &first[rank], nullptr));
      ok(ncclCommSplit(all[rank], rank / 2, 0, &second[rank], nullptr));
    }
    ok(ncclGroupEnd());
    expect_members(peers, all, {7, 7, 7});
    expect_members(peers, first, {5, 2, 5});
    expect_members(peers, second, {3, 3, 4});
  });
}

TEST_F(Communicators, ANonBlockingInitReturnsBeforeItsPeersCall) {
  in_child([] {
    std::vector<Peer> peers = make_peers(2);
    std::vector<ncclComm_t> comms(2);
    const std::array ids{new_id(), new_id()};
    const ncclConfig_t config = config_with(0);
    EXPECT_EQ(ncclCommInitRankConfig(&comms[1], 2, ids[0], 1, &config), ncclInProgress);
    EXPECT_EQ(state_of(comms[1]), ncclInProgress);
    ok(ncclGroupStart());
    ok(ncclCommInitRankScalable(comms.data(), 2, 0, 2, ids.data(), &config));
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    for (ncclComm_t comm : comms) ok(next_state(comm, ncclInProgress));
    ncclComm_t late = nullptr;
    EXPECT_NE(ncclCommInitRank(&late, 1, ids[1], 0), ncclSuccess) << "the spare id is still open";
    expect_members(peers, comms, {3, 3});
  });
}

TEST_F(Communicators, TheyTellTheirRankSizeAndDevice) {
  in_child([] {
    const int last = static_cast<int>(stretto::devices().size()) - 1;
    std::array<ncclComm_t, 2> comms{};
    ok(ncclCommInitAll(comms.data(), 2, std::array{last, 0}.data()));
    EXPECT_EQ(ask(ncclCommCuDevice, comms[0]), last);
    EXPECT_EQ(ask(ncclCommCuDevice, comms[1]), 0);
    EXPECT_EQ(ask(ncclCommUserRank, comms[1]), 1);
    EXPECT_EQ(ask(ncclCommCount, comms[1]), 2);
    struct {
      ncclCommProperties_t start{sizeof *this, NCCL_API_MAGIC, NCCL_VERSION_CODE, -1, -1, -1, -1};
      bool has_device_api = true;
    } properties;
    ok(ncclCommQueryProperties(comms[1], &properties.start));
    EXPECT_EQ(properties.start.rank, 1);
    EXPECT_EQ(properties.start.nRanks, 2);
    EXPECT_FALSE(properties.has_device_api);
    for (ncclComm_t comm : comms) ok(ncclCommDestroy(comm));
  });
}

TEST_F(Communicators, ARanksDeviceIsTheOneThatWasCurrentAtItsInit) {
  if (std::getenv("STRETTO_GPU") == nullptr) GTEST_SKIP() << "needs the fake GPU";
  in_child([] {
    const ncclUniqueId id = new_id();
    std::array<ncclComm_t, 2> comms{};
    ok(ncclGroupStart());
    for (const int rank : {0, 1}) {
      fake()->choose_device(1 - rank);
      ok(ncclCommInitRank(&comms[rank], 2, id, rank));
    }
    ok(ncclGroupEnd());
    for (const int rank : {0, 1}) EXPECT_EQ(ask(ncclCommCuDevice, comms[rank]), 1 - rank);
    for (ncclComm_t comm : comms) ok(ncclCommDestroy(comm));
  });
}

TEST_F(Communicators, ASplitOrdersByKeyAndLeavesOutRanksWithNoColour) {
  on_processes(3, [](Peer& peer) {
    ncclComm_t part = peer.comm;
    const ncclConfig_t config = config_with(0);
    const int color = peer.rank == 1 ? NCCL_SPLIT_NOCOLOR : 5;
    ok(ncclCommSplit(peer.comm, color, -peer.rank, &part, &config));
    if (peer.rank == 1) {
      EXPECT_EQ(part, nullptr);
    } else {
      EXPECT_EQ(ask(ncclCommUserRank, part), peer.rank == 0 ? 1 : 0);
      EXPECT_EQ(peer.members_of(part), 5);
    }
    EXPECT_EQ(peer.members_of(peer.comm), 7);
    ok(ncclCommDestroy(part));
  });
}

TEST_F(Communicators, AShrinkNeedsNoExcludedRankAndLeavesTheParentWorking) {
  on_processes(3, [](Peer& peer) {
    for (const int excluded : {0, 1, 2, 2}) {
      if (peer.rank == excluded) continue;
      ncclComm_t shrunk = nullptr;
      ok(ncclCommShrink(peer.comm, &excluded, 1, &shrunk, nullptr, 0));
      EXPECT_EQ(ask(ncclCommUserRank, shrunk), peer.rank - (peer.rank > excluded ? 1 : 0));
      EXPECT_EQ(peer.members_of(shrunk), 7 - (1 << excluded));
      ok(ncclCommDestroy(shrunk));
    }
    EXPECT_EQ(peer.members_of(peer.comm), 7);
  });
}

TEST_F(Communicators, AShrinkEndsCallsThatWaitForADeadAndAStoppedRank) {
  const auto body = [](Peer& peer) {
    peer.barrier();
    if (peer.rank == 0) raise(SIGKILL);
    if (peer.rank == 2) raise(SIGSTOP);
    peer.enqueue_sum(peer.comm, peer.upload_int(0));  // which may know of the death already
    ncclComm_t shrunk = nullptr;
    ok(ncclCommShrink(peer.comm, std::array{2, 0}.data(), 2, &shrunk, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_EQ(peer.members_of(shrunk), 0b1010);
    ok(ncclCommDestroy(shrunk));
  };
  on_processes(4, body, 2);
}

TEST_F(Communicators, NewRanksJoinByGrowing) {
  on_bare_processes(3, [](Peer& peer) {
    const ncclUniqueId first = peer.share_new_id();
    const ncclUniqueId second = peer.share_new_id();
    if (peer.rank < 2) ok(ncclCommInitRank(&peer.comm, 2, first, peer.rank));
    ncclComm_t grown = nullptr;
    ok(ncclCommGrow(peer.comm, 3, peer.rank == 0 ? nullptr : &second, peer.rank == 2 ? 2 : -1,
                    &grown, nullptr));
    EXPECT_EQ(ask(ncclCommUserRank, grown), peer.rank);
    EXPECT_EQ(peer.members_of(grown), 7);
    for (ncclComm_t comm : {grown, peer.comm}) ok(ncclCommDestroy(comm));
  });
}

TEST_F(Communicators, ARevokedOneRefusesCallsButCanBeSplit) {
  on_processes(2, [](Peer& peer) {
    std::byte* data = peer.upload_int(0);
    if (peer.rank == 0) ok(peer.enqueue_sum(peer.comm, data));
    peer.barrier();
    ok(ncclCommRevoke(peer.comm, 0));
    peer.synchronize();
    EXPECT_EQ(state_of(peer.comm), ncclSuccess);
    EXPECT_TRUE(is_error(peer.enqueue_sum(peer.comm, data), ncclInvalidUsage, "revoked"));
    ncclComm_t again = nullptr;
    ok(ncclCommSplit(peer.comm, 0, 0, &again, nullptr));
    EXPECT_EQ(peer.members_of(again), 3);
    ok(ncclCommDestroy(again));
  });
}

}  // namespace
}  // namespace test
