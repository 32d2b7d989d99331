#pragma once

#include "collectives/runtime/fabric.hpp"

namespace stretto::detail {

/// Drives a fabric while a thread waits. With nothing to do it spins briefly, then yields, then
/// sleeps; on a crowded host it does not spin.
class Waiter {
 public:
  /// `caller` is the group in whose call this thread waits, if there is one.
  Waiter(Fabric& fabric, Lock& lock, Group* caller = nullptr)
      : fabric_(fabric), lock_(lock), caller_(caller) {}

  /// Calls `supervise(now)` now and then, however busy the fabric is.
  template <class IsDone, class Supervise>
  void wait(IsDone is_done, Supervise supervise) {
    while (!is_done()) {
      const bool advanced = poll();
      if (is_done()) return;
      if (advanced) idle_since_ = {};
      if (++polls_ % polls_between_clocks != 0 && (advanced || may_spin())) {
        pause(advanced);
        continue;
      }
      const Clock::time_point now = Clock::now();
      if (started_ == Clock::time_point()) started_ = now;
      if (now - started_ > unsupervised) supervise(now);
      if (!advanced && !is_done()) rest(now, is_done);
    }
  }

  bool poll() {
    const bool advanced = fabric_.progress();
    return fabric_.run_continuations(lock_) || advanced;
  }

  /// Has this thread's waits on other fabrics advance this one too, since a peer may need that
  /// before it can do its part in them.
  static void share_progress(Fabric& fabric);
  /// Returns whether any of those has operations running.
  static bool poll_started_here(const Fabric* except, bool& advanced);
  bool help_others(bool& advanced);

 private:
  static constexpr unsigned polls_between_clocks = 64;
  static constexpr std::chrono::microseconds spin_time{40};
  static constexpr std::chrono::microseconds unsupervised{200};

  [[nodiscard]] bool may_spin() const { return !fabric_.is_crowded() && is_spinning_; }

  void pause(bool advanced) {
    is_spinning_ |= advanced;
    lock_.unlock();
    if (!advanced) cpu_relax();
    lock_.lock();
  }

  template <class IsDone>
  void rest(Clock::time_point now, IsDone is_done) {
    const Clock::duration nap = choose_nap(now);
    if (nap == Clock::duration::zero()) return;
    Link& link = link_to_sleep_on();
    link.call_optional(&stretto_transport::arm);
    const bool has_news = poll() || is_done();
    if (has_news) idle_since_ = {};
    sleep(link, has_news ? Clock::duration::zero() : nap);
  }

  /// Yields instead, and returns zero, while the wait is young.
  Clock::duration choose_nap(Clock::time_point now);
  [[nodiscard]] Link& link_to_sleep_on() const;
  void sleep(Link& link, Clock::duration nap);

  Fabric& fabric_;
  Lock& lock_;
  Group* caller_;
  unsigned polls_ = 0;
  bool is_spinning_ = true;
  Clock::time_point started_;
  Clock::time_point idle_since_;
};

}  // namespace stretto::detail
