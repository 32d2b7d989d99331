#include "transports/ucx/lifelines.hpp"

#include <ifaddrs.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace stretto::detail {
namespace {

constexpr std::size_t most_lines = 64;  // each takes a descriptor
constexpr int connect_patience_ms = 2000;
// What a peer sent before it ended, its goodbye included, may still be on its way.
constexpr std::chrono::seconds grace(1);

FileDescriptor make_socket() {
  return FileDescriptor(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

sockaddr_in address_of(const std::string& interface) {
  sockaddr_in address{};
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return address;
  for (const ifaddrs* one = all; one != nullptr && address.sin_family == 0; one = one->ifa_next) {
    if (one->ifa_name == interface && one->ifa_addr != nullptr &&
        one->ifa_addr->sa_family == AF_INET) {
      std::memcpy(&address, one->ifa_addr, sizeof address);
    }
  }
  freeifaddrs(all);
  return address;
}

}  // namespace

void Lifelines::Unmap::operator()(void* mapping) const { munmap(mapping, 1); }

sockaddr_in Lifelines::listen_on(const std::string& interface) {
  sockaddr_in address = address_of(interface);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const FileDescriptor socket = make_socket();
  if (address.sin_family != AF_INET || bind(socket.get(), generic, length) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0 || getsockname(socket.get(), generic, &length) != 0) {
    return {};
  }
  // TCP sockets can be mapped since Linux 4.18. The page is never touched.
  void* mapping = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, socket.get(), 0);
  if (mapping == MAP_FAILED) return {};
  listener_.reset(mapping);
  return madvise(mapping, 1, MADV_DONTFORK) == 0 ? address : sockaddr_in{};
}

void Lifelines::watch(int peer) {
  if (addresses_.empty() || addresses_[peer].sin_port == 0 || lines_.size() >= most_lines ||
      std::ranges::find(lines_, peer, &Line::peer) != lines_.end()) {
    return;
  }
  connect(lines_.emplace_back(Line{peer}));
}

void Lifelines::connect(Line& line) const {
  line.socket = make_socket();
  const auto* address = reinterpret_cast<const sockaddr*>(&addresses_[line.peer]);
  if (::connect(line.socket.get(), address, sizeof(sockaddr_in)) != 0 && errno != EINPROGRESS)
    give_up(line, errno);
}

void Lifelines::give_up(Line& line, int error) {
  line.socket = {};
  if (error == ECONNREFUSED) line.refused_at = Clock::now();
}

bool Lifelines::are_all_connected() const {
  return std::ranges::all_of(lines_, [](const Line& line) {
    pollfd watch{line.socket.get(), POLLOUT, 0};
    return watch.fd >= 0 && poll(&watch, 1, connect_patience_ms) == 1 && watch.revents == POLLOUT;
  });
}

std::vector<int> Lifelines::take_dead() {
  // With no events asked for, poll reports only errors. It passes over closed sockets.
  std::array<pollfd, most_lines> watches{};
  for (std::size_t i = 0; i < lines_.size(); ++i) watches[i].fd = lines_[i].socket.get();
  if (lines_.empty() || poll(watches.data(), lines_.size(), 0) < 0) return {};

  std::vector<int> dead;
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    Line& line = lines_[i];
    if (watches[i].revents != 0) {
      int error = 0;
      socklen_t length = sizeof error;
      if (getsockopt(watches[i].fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0) error = errno;
      // A firewall may reset an idle connection too. Only a refusal shows that the socket is gone.
      error == ECONNRESET ? connect(line) : give_up(line, error);
    }
    if (line.refused_at && Clock::now() - *line.refused_at > grace) {
      line.refused_at.reset();
      dead.push_back(line.peer);
    }
  }
  return dead;
}

}  // namespace stretto::detail
