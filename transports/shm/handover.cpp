#include "transports/shm/handover.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "support/local_socket.hpp"
#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

/// Ranks have just heard from each other in the bootstrap, so this is only reached if one is
/// stopped or dead.
constexpr std::chrono::seconds patience(30);

struct Introduction {
  std::uint64_t kernel;
  std::uint64_t network;  // sockets without a path exist in one network namespace
  std::uint64_t user;
  std::uint64_t process;
  std::uint64_t socket_name;
  std::uint64_t secret;
  Limits limits;
};

template <class Resource>
std::uint64_t limit_on(Resource resource) {
  rlimit limit{};
  checked(getrlimit(resource, &limit), "getrlimit");
  return limit.rlim_cur;
}

Introduction introduce_self() {
  struct stat network{};
  if (stat("/proc/self/ns/net", &network) != 0) network.st_ino = 0;  // the handover will tell
  return {kernel_id(),
          network.st_ino,
          geteuid(),
          process_id(),
          random_id(),
          random_id(),
          {limit_on(RLIMIT_FSIZE), limit_on(RLIMIT_AS), limit_on(RLIMIT_NOFILE)}};
}

/// One byte of data, with room for the descriptors.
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

  void send(const FileDescriptor& socket, const std::vector<FileDescriptor>& files,
            Clock::time_point deadline) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    *rights = {CMSG_LEN(files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    header_.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
    for (std::size_t index = 0; index < files.size(); ++index) {
      const int file = files[index].get();
      std::memcpy(CMSG_DATA(rights) + index * sizeof file, &file, sizeof file);
    }
    while (restarting([&] { return sendmsg(socket.get(), &header_, MSG_NOSIGNAL); }) == -1) {
      // `ulimit -n` also counts the descriptors that other guests have yet to pick up.
      if (errno != ETOOMANYREFS || Clock::now() > deadline) raise_errno("sendmsg");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  /// `files` has room for them, so that none can be lost to a failed allocation.
  void receive(const FileDescriptor& socket, std::size_t count,
               std::vector<FileDescriptor>& files) {
    checked(restarting([&] { return recvmsg(socket.get(), &header_, MSG_CMSG_CLOEXEC); }),
            "recvmsg");
    const cmsghdr* rights = CMSG_FIRSTHDR(&header_);
    while (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
           CMSG_LEN((files.size() + 1) * sizeof(int)) <= rights->cmsg_len) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(rights) + files.size() * sizeof file, sizeof file);
      files.emplace_back(file);
    }
    if (files.size() != count) {
      raise(ErrorCode::system, "the shared files were not received; `ulimit -n` may be too low");
    }
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Layout::most_files * sizeof(int))> control_{};
  msghdr header_{};
};

void serve(const FileDescriptor& listener, const std::vector<FileDescriptor>& files,
           const Introduction& introduction, std::ptrdiff_t guests) {
  const auto deadline = Clock::now() + patience;
  while (guests > 0) {
    if (!await_input(listener, deadline)) {
      raise(ErrorCode::timeout, "{} ranks on this host did not fetch the shared files", guests);
    }
    const FileDescriptor guest(
        checked(restarting([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); }),
                "accept"));
    std::uint64_t secret = 0;
    // Guests have spoken before this runs, so a silent connection is a stranger's.
    if (is_same_user(guest) &&
        recv(guest.get(), &secret, sizeof secret, MSG_DONTWAIT) == sizeof secret &&
        secret == introduction.secret) {
      FileMessage().send(guest, files, deadline);
      --guests;
    }
  }
}

/// No descriptor if the leader cannot be reached.
FileDescriptor call_on(const Introduction& leader) {
  FileDescriptor socket = make_local_socket();
  const timeval limit{patience.count(), 0};
  checked(setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit), "setsockopt");
  if (restarting([&] { return at_address(leader.socket_name, socket, connect); }) != 0 ||
      !is_same_user(socket)) {
    return {};
  }
  checked(send(socket.get(), &leader.secret, sizeof leader.secret, MSG_NOSIGNAL), "send");
  return socket;
}

// The seal means that no mapping can ever lose its pages and raise a bus error.
std::vector<FileDescriptor> make_files(const Layout& layout) {
  std::vector<FileDescriptor> files;
  while (files.size() < layout.files()) {
    FileDescriptor file(
        checked(memfd_create("stretto", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
    checked(ftruncate(file.get(), static_cast<off_t>(layout.file_bytes())), "sizing a shared file");
    checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), "sealing a shared file");
    files.push_back(std::move(file));
  }
  return files;
}

Layout layout_for(int leader, const std::vector<int>& islands,
                  const std::vector<Introduction>& all) {
  // Only the rank that sizes a file is held to the limit on files.
  Limits tightest = all[leader].limits;
  std::size_t ranks = 0;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (islands[rank] != leader) continue;
    ++ranks;
    tightest.addresses = std::min(tightest.addresses, all[rank].limits.addresses);
    tightest.descriptors = std::min(tightest.descriptors, all[rank].limits.descriptors);
  }
  return {ranks, tightest};
}

}  // namespace

Handover hand_over_files(const stretto_roster& roster) {
  const Introduction mine = introduce_self();
  const FileDescriptor listener = make_local_socket();
  checked(at_address(mine.socket_name, listener, bind), "bind");
  checked(listen(listener.get(), SOMAXCONN), "listen");
  const std::vector<Introduction> all = gather_from(roster, mine);

  const auto first = std::ranges::find_if(all, [&](const Introduction& other) {
    return other.kernel == mine.kernel && other.network == mine.network && other.user == mine.user;
  });
  int leader = static_cast<int>(first - all.begin());
  const FileDescriptor line = leader != roster.rank ? call_on(*first) : FileDescriptor();
  if (!line) leader = roster.rank;
  std::vector<int> islands = gather_from(roster, leader);
  const Layout layout = layout_for(leader, islands, all);
  Handover handover{
      layout, line ? std::vector<FileDescriptor>() : make_files(layout), std::move(islands), {}};
  for (const Introduction& other : all)
    handover.is_own_process.push_back(other.process == mine.process);
  handover.files.reserve(Layout::most_files);
  gather_from(roster, leader);  // so that nobody waits on a socket for a rank that has failed

  if (!line) {
    serve(listener, handover.files, mine, std::ranges::count(handover.islands, leader) - 1);
  } else if (await_input(line, Clock::now() + patience)) {
    FileMessage().receive(line, layout.files(), handover.files);
  } else {
    raise(ErrorCode::timeout, "rank {} did not hand over the shared files", leader);
  }
  return handover;
}

}  // namespace stretto::detail
