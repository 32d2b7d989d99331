#include "bindings/nccl/sockets.hpp"

#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

namespace stretto::nccl {
namespace {

using detail::checked;

socklen_t length_of(const Address& address) {
  return address.any.sa_family == AF_INET ? sizeof address.v4 : sizeof address.v6;
}

void switch_on(const Socket& socket, int level, int option) {
  const int on = 1;
  checked(setsockopt(socket.get(), level, option, &on, sizeof on), "setsockopt");
}

Socket open_socket(const Address& address) {
  Socket opened(checked(
      socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  switch_on(opened, IPPROTO_TCP, TCP_NODELAY);  // accepted sockets inherit it
  return opened;
}

void bind_to(const Socket& socket, const Address& address) {
  checked(bind(socket.get(), &address.any, length_of(address)), "binding to " + describe(address));
}

bool await_event(const Socket& socket, short event, const Patience& patience) {
  pollfd entry{socket.get(), event, 0};
  return await_events({&entry, 1}, patience);
}

/// `move` is send or recv.
template <class Byte, class Move>
Outcome move_all(const Socket& socket, std::span<Byte> data, Move move, short event,
                 const Patience& patience) {
  while (!data.empty()) {
    const ssize_t moved = move(socket.get(), data.data(), data.size(), MSG_NOSIGNAL);
    if (moved > 0) {
      data = data.subspan(moved);
    } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
      return Outcome::closed;
    } else if (!await_event(socket, event, patience)) {
      return Outcome::late;
    }
  }
  return Outcome::done;
}

}  // namespace

std::string describe(const Address& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int code = getnameinfo(&address.any, length_of(address), host.data(), host.size(),
                               port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return code == 0 ? fmt::format("{} port {}", host.data(), port.data()) : "an unknown address";
}

Socket reserve_port(Address& address) {
  Socket socket = open_socket(address);
  bind_to(socket, address);
  // Only now, or the kernel might pick a port that another such socket holds.
  switch_on(socket, SOL_SOCKET, SO_REUSEPORT);
  socklen_t length = sizeof address;
  checked(getsockname(socket.get(), &address.any, &length), "getsockname");
  return socket;
}

Socket listen_at(const Address& address) {
  Socket socket = open_socket(address);
  switch_on(socket, SOL_SOCKET, SO_REUSEPORT);
  bind_to(socket, address);
  checked(listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

Socket connect_to(const Address& address, const Patience& patience, int& error) {
  Socket socket = open_socket(address);
  error = connect(socket.get(), &address.any, length_of(address)) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    error = ETIMEDOUT;
    socklen_t length = sizeof error;
    if (await_event(socket, POLLOUT, patience))
      checked(getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length), "getsockopt");
  }
  return error == 0 ? std::move(socket) : Socket();
}

bool await_events(std::span<pollfd> sockets, const Patience& patience) {
  using std::chrono::milliseconds;
  const milliseconds longest(patience.is_aborted != nullptr ? 20 : 60'000);
  while (true) {
    if (patience.is_aborted != nullptr && *patience.is_aborted)
      detail::raise(ErrorCode::aborted, "the communicator was aborted during its start-up");
    const auto left = std::chrono::ceil<milliseconds>(patience.deadline - Clock::now());
    if (left.count() <= 0) return false;
    const int ready =
        poll(sockets.data(), sockets.size(), static_cast<int>(std::min(left, longest).count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) detail::raise_errno("poll");
  }
}

Outcome send_all(const Socket& socket, std::span<const std::byte> data, const Patience& patience) {
  return move_all(socket, data, send, POLLOUT, patience);
}

Outcome receive_all(const Socket& socket, std::span<std::byte> data, const Patience& patience) {
  return move_all(socket, data, recv, POLLIN, patience);
}

}  // namespace stretto::nccl
