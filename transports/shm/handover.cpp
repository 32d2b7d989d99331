#include "transports/shm/handover.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "support/system.hpp"
#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

/// Ranks have just met in the bootstrap, so this is only reached if one is stopped or dead.
constexpr std::chrono::seconds patience(30);

struct Card {
  std::uint64_t kernel;
  std::uint64_t network;  // sockets without a path exist in one network namespace
  std::uint64_t user;
  std::uint64_t process;
  std::uint64_t socket_name;
  std::uint64_t secret;
};

Card make_card() {
  struct stat network{};
  if (stat("/proc/self/ns/net", &network) != 0) network.st_ino = 0;  // the handover will tell
  return {kernel_id(), network.st_ino, geteuid(), process_id(), random_id(), random_id()};
}

FileDescriptor make_socket() {
  return FileDescriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
}

template <class Call>
int at_address(const Card& card, const FileDescriptor& socket, Call call) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length = fmt::format("stretto-{:016x}", card.socket_name)
                                 .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
}

template <class Call>
auto restarting(Call call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

bool await_input(const FileDescriptor& socket, Clock::time_point deadline) {
  pollfd watch{socket.get(), POLLIN, 0};
  const int ready = restarting([&] {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return poll(&watch, 1, static_cast<int>(std::max<std::int64_t>(left.count(), 0)));
  });
  return checked(ready, "poll") > 0;
}

bool is_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length), "getsockopt");
  return peer.uid == geteuid();
}

/// One byte of data, with room for one descriptor.
class FileMessage {
 public:
  FileMessage() {
    header_.msg_iov = &data_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = control_.size();
  }
  FileMessage(const FileMessage&) = delete;
  FileMessage& operator=(const FileMessage&) = delete;

  void send(const FileDescriptor& socket, int file) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    checked(restarting([&] { return sendmsg(socket.get(), &header_, MSG_NOSIGNAL); }), "sendmsg");
  }

  FileDescriptor receive(const FileDescriptor& socket) {
    checked(restarting([&] { return recvmsg(socket.get(), &header_, MSG_CMSG_CLOEXEC); }),
            "recvmsg");
    const cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
      raise(ErrorCode::system, "the shared file was not received; too many files may be open");
    }
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof file);
    return FileDescriptor(file);
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr header_{};
};

void serve(const FileDescriptor& listener, const FileDescriptor& file, const Card& card,
           std::ptrdiff_t guests) {
  const auto deadline = Clock::now() + patience;
  while (guests > 0) {
    if (!await_input(listener, deadline)) {
      raise(ErrorCode::timeout, "{} ranks on this host did not fetch the shared file", guests);
    }
    const FileDescriptor guest(
        checked(restarting([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); }),
                "accept"));
    std::uint64_t secret = 0;
    // Guests have spoken before this runs, so a silent connection is a stranger's.
    if (is_same_user(guest) &&
        recv(guest.get(), &secret, sizeof secret, MSG_DONTWAIT) == sizeof secret &&
        secret == card.secret) {
      FileMessage().send(guest, file.get());
      --guests;
    }
  }
}

/// No descriptor if the leader cannot be reached.
FileDescriptor call_on(const Card& leader) {
  FileDescriptor socket = make_socket();
  const timeval limit{patience.count(), 0};
  checked(setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit), "setsockopt");
  if (restarting([&] { return at_address(leader, socket, connect); }) != 0 ||
      !is_same_user(socket)) {
    return {};
  }
  checked(send(socket.get(), &leader.secret, sizeof leader.secret, MSG_NOSIGNAL), "send");
  return socket;
}

}  // namespace

Handover hand_over_file(const stretto_roster& roster) {
  const Card mine = make_card();
  const FileDescriptor listener = make_socket();
  checked(at_address(mine, listener, bind), "bind");
  checked(listen(listener.get(), SOMAXCONN), "listen");
  const std::vector<Card> cards = gather_from(roster, mine);

  const auto first = std::find_if(cards.begin(), cards.end(), [&](const Card& card) {
    return card.kernel == mine.kernel && card.network == mine.network && card.user == mine.user;
  });
  int leader = static_cast<int>(first - cards.begin());
  const FileDescriptor line = leader != roster.rank ? call_on(*first) : FileDescriptor();
  Handover handover;
  if (!line) {
    leader = roster.rank;
    handover.file = FileDescriptor(
        checked(memfd_create("stretto", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  }
  handover.islands = gather_from(roster, leader);
  for (const Card& card : cards) handover.is_own_process.push_back(card.process == mine.process);

  if (!line) {
    serve(listener, handover.file, mine,
          std::count(handover.islands.begin(), handover.islands.end(), leader) - 1);
  } else if (await_input(line, Clock::now() + patience)) {
    handover.file = FileMessage().receive(line);
  } else {
    raise(ErrorCode::timeout, "rank {} did not hand over the shared file", leader);
  }
  return handover;
}

}  // namespace stretto::detail
