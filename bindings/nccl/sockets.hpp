// TCP for start-up. Sockets never block, and every wait has a deadline.
#pragma once

#include <netinet/in.h>
#include <poll.h>

#include <atomic>
#include <span>
#include <string>

#include "support/file_descriptor.hpp"
#include "support/system.hpp"

namespace stretto::nccl {

using detail::Clock;
using Socket = detail::FileDescriptor;

union Address {
  sockaddr_in6 v6;  // the longest first, so that {} clears all
  sockaddr_in v4;
  sockaddr any;
};

/// For example "127.0.0.1 port 41234".
std::string describe(const Address& address);

struct Patience {
  Clock::time_point deadline;
  /// A wait throws once this is true.
  const std::atomic<bool>* is_aborted = nullptr;
};

enum class Outcome { done, closed, late };

/// A socket that holds a free port of `address`, which gains the number. It admits nobody, but
/// `listen_at` may use the port.
Socket reserve_port(Address& address);
Socket listen_at(const Address& address);
/// It sets `error` to an errno, and gives no socket, if it fails.
Socket connect_to(const Address& address, const Patience& patience, int& error);

/// False if none had an event in time.
bool await_events(std::span<pollfd> sockets, const Patience& patience);
Outcome send_all(const Socket& socket, std::span<const std::byte> data, const Patience& patience);
Outcome receive_all(const Socket& socket, std::span<std::byte> data, const Patience& patience);

template <class T>
auto bytes_of(T& object) {
  if constexpr (std::is_const_v<T>) {
    return std::as_bytes(std::span(&object, 1));
  } else {
    return std::as_writable_bytes(std::span(&object, 1));
  }
}

}  // namespace stretto::nccl
