// Every connection here goes to a listener that the test itself has opened on loopback.
#include <arpa/inet.h>

#include <cstring>

#include "bindings/nccl/invitation.hpp"
#include "tests/bindings/nccl/peer.hpp"
#include "tests/support/variable.hpp"

namespace test {
namespace {

using stretto::nccl::Greeting;
using stretto::nccl::Invitation;
using stretto::nccl::Socket;
using Listener = NcclTest;

Invitation contents_of(const ncclUniqueId& id) {
  Invitation invitation{};
  std::memcpy(&invitation, &id, sizeof invitation);
  return invitation;
}

/// Connects, and sends `bytes` bytes of `words`.
Socket call(const ncclUniqueId& id, const void* words = nullptr, std::size_t bytes = 0) {
  const Invitation invitation = contents_of(id);
  Socket caller(socket(invitation.address.any.sa_family, SOCK_STREAM, 0));
  EXPECT_EQ(connect(caller.get(), &invitation.address.any, sizeof invitation.address), 0);
  if (bytes != 0) send(caller.get(), words, bytes, MSG_NOSIGNAL);
  return caller;
}

/// All that comes before the listener hangs up.
std::string answer_to(const Socket& caller) {
  std::string answer;
  for (char byte = 0; recv(caller.get(), &byte, 1, 0) == 1;) answer += byte;
  return answer;
}

/// As the given rank, and only until the listener has admitted it.
Socket impersonate(const ncclUniqueId& id, int rank, int size) {
  const Greeting greeting{contents_of(id).secret, rank, size};
  Socket caller = call(id, &greeting, sizeof greeting);
  stretto::nccl::Reply reply{-1, 0};
  recv(caller.get(), &reply, sizeof reply, MSG_WAITALL);
  EXPECT_EQ(reply.code, 0);
  return caller;
}

std::size_t listening_sockets() {
  std::size_t count = 0;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int domain = 0;
    int is_listening = 0;
    socklen_t length = sizeof domain;
    getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &length);
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &length);
    count += domain != AF_UNIX && is_listening != 0 ? 1 : 0;
  }
  return count;
}

ncclResult_t init(const ncclUniqueId& id, int rank, int size) {
  ncclComm_t comm = nullptr;
  const ncclResult_t result = ncclCommInitRank(&comm, size, id, rank);
  EXPECT_EQ(comm != nullptr, result == ncclSuccess);
  ok(ncclCommDestroy(comm));
  return result;
}

TEST_F(Listener, StrangersAreToldNothingAndHoldNobodyUp) {
  in_child([] {
    const ncclUniqueId id = new_id();
    for (const int half : {0, 1}) {
      Greeting wrong{contents_of(id).secret, 0, 1};
      wrong.secret[half] ^= 1U;
      EXPECT_EQ(answer_to(call(id, &wrong, sizeof wrong)), "");
    }
    const std::string junk(10'000, 'x');
    EXPECT_EQ(answer_to(call(id, junk.data(), junk.size())), "");
    call(id);  // and hangs up
    const Greeting right{contents_of(id).secret, 0, 1};
    std::vector<Socket> silent(200);
    for (std::size_t one = 0; one < silent.size(); ++one)
      silent[one] = call(id, &right, one % sizeof right);
    EXPECT_EQ(init(id, 0, 1), ncclSuccess);
    for (const Socket& caller : silent) EXPECT_EQ(answer_to(caller), "");
  });
}

TEST_F(Listener, ItClosesOnceTheRanksHaveMet) {
  on_bare_processes(2, [](Peer& peer) {
    const std::size_t before = listening_sockets();
    const ncclUniqueId id = peer.share_new_id();
    if (peer.rank == 0) {
      EXPECT_EQ(listening_sockets(), before + 1);
    }
    run_with_communicator(peer, id, [&](Peer& /*peer*/) {
      EXPECT_EQ(listening_sockets(), before);
      // The port is taken again, so that no other program can have it meanwhile.
      const Invitation used = contents_of(id);
      const Socket holder(socket(used.address.any.sa_family, SOCK_STREAM, 0));
      const int on = 1;
      setsockopt(holder.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
      if (bind(holder.get(), &used.address.any, sizeof used.address) == 0) {
        EXPECT_TRUE(is_error(init(id, peer.rank, 2), ncclRemoteError, "has been used"));
      }
    });
  });
}

TEST_F(Listener, AnIdWithAWrongSecretIsTurnedAway) {
  in_child([] {
    const ncclUniqueId id = new_id();
    ncclUniqueId wrong = id;
    wrong.internal[offsetof(Invitation, secret)] ^= 1;
    EXPECT_TRUE(is_error(init(wrong, 0, 1), ncclRemoteError, "does not admit rank 0"));
    EXPECT_EQ(init(id, 0, 1), ncclSuccess);
  });
}

TEST_F(Listener, RanksThatDisagreeAreAllToldWhy) {
  in_child([] {
    const auto expect_both_told = [](int rank, int size, const std::string& words) {
      const ncclUniqueId id = new_id();
      const Socket first = impersonate(id, 0, 2);
      EXPECT_TRUE(is_error(init(id, rank, size), ncclInvalidUsage, words));
      EXPECT_TRUE(answer_to(first).ends_with(words));
    };
    expect_both_told(0, 2, "two ranks claim to be rank 0");
    expect_both_told(1, 3, "rank 1 expects 3 ranks, but rank 0 expects 2");
  });
}

TEST_F(Listener, ARankThatGoesOrSaysTooMuchIsNamed) {
  in_child([] {
    ncclUniqueId id = new_id();
    const Socket staying = impersonate(id, 0, 3);
    impersonate(id, 2, 3);
    EXPECT_NE(answer_to(staying).find("rank 2 has died"), std::string::npos);

    id = new_id();
    const Socket talkative = impersonate(id, 0, 1);
    const std::uint32_t length = UINT32_MAX;
    send(talkative.get(), &length, sizeof length, MSG_NOSIGNAL);
    EXPECT_NE(answer_to(talkative).find("rank 0 runs another build"), std::string::npos);
  });
}

TEST_F(Listener, MissingRanksAreNamed) {
  in_child([] {
    const Variable limit("STRETTO_TIMEOUT", "0.2");
    EXPECT_TRUE(is_error(init(new_id(), 1, 5), ncclRemoteError,
                         "ranks 0, 2-4 did not arrive at start-up within 0.2 s"));
  });
}

TEST_F(Listener, ItIsOnTheInterfaceThatWasAskedFor) {
  in_child([] {
    ncclUniqueId id{};
    const auto open_on = [&](const char* filter) {
      const Variable names("NCCL_SOCKET_IFNAME", filter);
      return ncclGetUniqueId(&id);
    };
    for (const char* filter : {"lo", "=lo", "absent,lo"}) {
      ok(open_on(filter));
      EXPECT_EQ(ntohl(contents_of(id).address.v4.sin_addr.s_addr), INADDR_LOOPBACK) << filter;
    }
    std::string all_excluded = "^";
    for (char first = '!'; first <= '~'; ++first) all_excluded += std::string{','} + first;
    for (const char* filter : {"=l", "absent", all_excluded.c_str()})
      EXPECT_TRUE(is_error(open_on(filter), ncclInvalidArgument, "none of the interfaces"));
    const Variable family("NCCL_SOCKET_FAMILY", "AF_UNIX");
    EXPECT_TRUE(is_error(open_on("lo"), ncclInvalidArgument, "NCCL_SOCKET_FAMILY"));
  });
}

}  // namespace
}  // namespace test
