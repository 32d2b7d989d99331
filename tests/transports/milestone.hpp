#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <new>

namespace test {

/// A point in a test that forked ranks can wait for outside the library. Make it before they fork.
class Milestone {
 public:
  Milestone()
      : arrivals_(static_cast<std::atomic<int>*>(mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE,
                                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    if (arrivals_ == MAP_FAILED) throw std::bad_alloc();
  }
  Milestone(const Milestone&) = delete;
  Milestone& operator=(const Milestone&) = delete;
  ~Milestone() { munmap(arrivals_, sizeof(int)); }

  void reach() const { ++*arrivals_; }
  [[nodiscard]] bool is_reached(int ranks = 1) const { return *arrivals_ >= ranks; }
  void await(int ranks = 1) const {
    while (!is_reached(ranks)) usleep(1000);
  }
  void reach_and_await(int ranks) const {
    reach();
    await(ranks);
  }

 private:
  std::atomic<int>* arrivals_;
};

}  // namespace test
