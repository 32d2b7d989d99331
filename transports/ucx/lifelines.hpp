// Shows the death of a process whose children keep its TCP connections open.
//
// UCX's sockets pass to every child, and posix_spawn, vfork and clone run no handler that could
// close them. So each rank also listens on a socket that no descriptor refers to: it is held only
// by a mapping, which children do not inherit. A lifeline is a connection to that socket. It is
// never accepted and carries nothing, and the kernel resets it when the process ends.
#pragma once

#include <netinet/in.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/file_descriptor.hpp"
#include "support/system.hpp"

namespace stretto::detail {

class Lifelines {
 public:
  /// Listens on the interface's IPv4 address. Returns the address, with port 0 if that fails.
  sockaddr_in listen_on(const std::string& interface);
  void set_addresses(std::vector<sockaddr_in> addresses) { addresses_ = std::move(addresses); }

  /// Starts a lifeline to the peer, if it can. Only the first few dozen peers get one.
  void watch(int peer);
  /// Waits briefly for those started so far. If one is not connected, a refusal proves nothing.
  [[nodiscard]] bool are_all_connected() const;
  /// The peers that have been gone for a moment. Each is returned once.
  std::vector<int> take_dead();

 private:
  struct Line {
    int peer;
    FileDescriptor socket = {};
    std::optional<Clock::time_point> refused_at = {};
  };

  struct Unmap {
    void operator()(void* mapping) const;
  };

  void connect(Line& line) const;
  static void give_up(Line& line, int error);

  std::unique_ptr<void, Unmap> listener_;
  std::vector<sockaddr_in> addresses_;
  std::vector<Line> lines_;
};

}  // namespace stretto::detail
