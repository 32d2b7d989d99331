#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <span>

namespace test {

/// A buffer that interrupts whoever first touches its second half: `action` runs in a signal
/// handler, and then the access goes on. A process may have one at a time.
template <class T>
class Tripwire {
 public:
  Tripwire(std::size_t count, T value, std::function<void()> action)
      : action_(std::move(action)), count_(count), half_((count * sizeof(T) / 65536 + 1) * 65536) {
    void* memory =
        mmap(nullptr, 2 * half_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    middle_ = static_cast<char*>(memory) + half_;
    std::ranges::fill(elements(), value);
    current = this;
    std::signal(SIGSEGV, [](int /*signal*/) {
      std::signal(SIGSEGV, SIG_DFL);
      current->action_();
      mprotect(current->middle_, current->half_, PROT_READ | PROT_WRITE);
    });
    mprotect(middle_, half_, PROT_NONE);
  }
  Tripwire(const Tripwire&) = delete;
  Tripwire& operator=(const Tripwire&) = delete;
  ~Tripwire() { munmap(middle_ - half_, 2 * half_); }

  [[nodiscard]] std::span<T> elements() const {
    return {reinterpret_cast<T*>(middle_) - count_ / 2, count_};
  }

 private:
  static inline const Tripwire* current = nullptr;

  std::function<void()> action_;
  std::size_t count_;
  std::size_t half_;  // in bytes, and whole pages of any size
  char* middle_;
};

}  // namespace test
