#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <stretto/stretto.hpp>

#include "support/bytes.hpp"
#include "support/raise.hpp"

namespace bench {

/// A job of forked processes. Unlike an MPI's, its bootstrap sleeps while it waits, and so adds
/// little to a rank's processor time. The caller ends if this throws, and the ranks end with it.
class ForkedRanks {
 public:
  explicit ForkedRanks(int size)
      : size_(size),
        shared_(static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    if (shared_ == MAP_FAILED) stretto::detail::raise_errno("mmap");
    pthread_barrierattr_t attributes;
    if (pthread_barrierattr_init(&attributes) != 0 ||
        pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) != 0 ||
        pthread_barrier_init(&shared_->barrier, &attributes, size) != 0) {
      throw std::runtime_error("no barrier can be shared between processes");
    }
  }
  ForkedRanks(const ForkedRanks&) = delete;
  ForkedRanks& operator=(const ForkedRanks&) = delete;
  ~ForkedRanks() { munmap(shared_, sizeof(Shared)); }

  void barrier() const { pthread_barrier_wait(&shared_->barrier); }

  template <class Body>
  void run(Body body) const {
    for (int rank = 0; rank < size_; ++rank) {
      if (stretto::detail::checked(fork(), "fork") != 0) continue;
      stretto::detail::checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
      body(stretto::Bootstrap{rank, size_,
                              [this, rank](auto mine, auto all) { all_gather(rank, mine, all); }});
      std::exit(0);
    }
    for (int status = 0; wait(&status) != -1;) {
      if (status != 0) throw std::runtime_error("a rank failed");
    }
  }

 private:
  struct Shared {
    pthread_barrier_t barrier;
    std::array<std::byte, 16 * stretto::detail::mib> blocks;
  };

  void all_gather(int rank, std::span<const std::byte> mine, std::span<std::byte> all) const {
    if (all.size() > shared_->blocks.size()) throw std::length_error("too much to gather");
    std::ranges::copy(mine, shared_->blocks.begin() + rank * mine.size());
    barrier();
    std::copy_n(shared_->blocks.begin(), all.size(), all.begin());
    barrier();
  }

  int size_;
  Shared* shared_;
};

}  // namespace bench
