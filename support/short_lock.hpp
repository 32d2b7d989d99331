#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "support/system.hpp"

namespace stretto::detail {

/// Marks a stretch in which this thread's view of the library is half updated.
///
/// A signal handler that calls `exit` may interrupt one, and then runs destructors and exit
/// handlers on the same thread. Those ask `is_entered`, and leave everything to the kernel if so.
class CriticalSection {
 public:
  CriticalSection() { enter(); }
  CriticalSection(const CriticalSection&) = delete;
  CriticalSection& operator=(const CriticalSection&) = delete;
  ~CriticalSection() { leave(); }

  static bool is_entered() { return depth() != 0; }
  static void enter() {
    ++depth();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  static void leave() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --depth();
  }

 private:
  static int& depth() {
    [[gnu::tls_model("initial-exec")]] static thread_local int sections = 0;
    return sections;
  }
};

/// A mutex for short stretches. Unlocking is a plain store, so unlike std::mutex it does not make
/// the core wait until a message that it has just written has reached the other core.
class ShortLock {
 public:
  [[gnu::always_inline]] void lock() {
    CriticalSection::enter();
    if (is_held_.exchange(true, std::memory_order_acquire)) wait_for_turn();
  }

  bool try_lock() {
    CriticalSection::enter();
    const bool is_ours = !is_held_.exchange(true, std::memory_order_acquire);
    if (!is_ours) CriticalSection::leave();
    return is_ours;
  }

  [[gnu::always_inline]] void unlock() {
    is_held_.store(false, std::memory_order_release);
    CriticalSection::leave();
  }

  /// A thread that locks again and again should stand back while this is true.
  [[nodiscard]] bool is_wanted() const { return contenders_.load(std::memory_order_relaxed) != 0; }

 private:
  [[gnu::cold, gnu::noinline]] void wait_for_turn() {
    constexpr unsigned spins = 500;
    contenders_.fetch_add(1, std::memory_order_relaxed);
    for (unsigned tries = 0; is_held_.load(std::memory_order_relaxed) ||
                             is_held_.exchange(true, std::memory_order_acquire);
         ++tries) {
      tries < spins ? cpu_relax() : std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    contenders_.fetch_sub(1, std::memory_order_relaxed);
  }

  std::atomic<bool> is_held_ = false;
  std::atomic<int> contenders_ = 0;
};

using Lock = std::unique_lock<ShortLock>;

/// Releases a lock for its lifetime.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : mutex_(*lock.mutex()) { mutex_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { mutex_.lock(); }

 private:
  ShortLock& mutex_;
};

}  // namespace stretto::detail
