// Sockets between the processes of one host. They have names but no paths, so they exist in one
// network namespace and leave nothing behind.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "support/file_descriptor.hpp"
#include "support/system.hpp"

namespace stretto::detail {

inline FileDescriptor make_local_socket(int flags = 0) {
  return FileDescriptor(
      checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), "socket"));
}

/// `call` is bind or connect.
template <class Call>
int at_address(std::uint64_t name, const FileDescriptor& socket, Call call) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length =
      fmt::format("stretto-{:016x}", name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
}

template <class Call>
auto restarting(Call call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

inline bool await_input(const FileDescriptor& socket, Clock::time_point deadline) {
  pollfd watch{socket.get(), POLLIN, 0};
  const int ready = restarting([&] {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return poll(&watch, 1, static_cast<int>(std::max<std::int64_t>(left.count(), 0)));
  });
  return checked(ready, "poll") > 0;
}

inline bool is_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length), "getsockopt");
  return peer.uid == geteuid();
}

}  // namespace stretto::detail
