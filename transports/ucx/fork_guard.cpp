#include "transports/ucx/fork_guard.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <set>

#include "support/file_descriptor.hpp"
#include "support/raise.hpp"

namespace stretto::detail {
namespace {

std::mutex mutex;
std::set<int>& guarded = *new std::set<int>;  // outlives static communicators

/// UCX does not list its sockets, but the kernel lists what each epoll descriptor watches.
void release_sockets_under(int descriptor, const FileDescriptor& null) {
  std::FILE* listing = std::fopen(fmt::format("/proc/self/fdinfo/{}", descriptor).c_str(), "re");
  if (listing == nullptr) return;
  for (std::array<char, 256> line{}; std::fgets(line.data(), line.size(), listing) != nullptr;) {
    int watched = -1;
    unsigned long inode = 0;
    struct stat file{};
    // The list is the parent's and may be newer than the fork, so the inode must match too.
    if (std::sscanf(line.data(), "tfd: %d events: %*x data: %*x pos:%*d ino:%lx", &watched,
                    &inode) != 2 ||
        fstat(watched, &file) != 0 || file.st_ino != inode) {
      continue;
    }
    if (S_ISSOCK(file.st_mode)) {
      dup3(null.get(), watched, O_CLOEXEC);
    } else {
      release_sockets_under(watched, null);
    }
  }
  std::fclose(listing);
}

void in_child() {
  if (!guarded.empty()) {
    const FileDescriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int descriptor : guarded) release_sockets_under(descriptor, null);
  }
  guarded.clear();
  mutex.unlock();
}

}  // namespace

ForkGuard::ForkGuard(int event_descriptor) : event_descriptor_(event_descriptor) {
  static const int error = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, in_child);
  if (error != 0) raise(ErrorCode::system, "pthread_atfork failed with error {}", error);
  const std::scoped_lock lock(mutex);
  guarded.insert(event_descriptor);
}

ForkGuard::~ForkGuard() {
  const std::scoped_lock lock(mutex);
  guarded.erase(event_descriptor_);
}

}  // namespace stretto::detail
