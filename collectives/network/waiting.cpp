#include "collectives/network/waiting.hpp"

#include <algorithm>
#include <thread>

#include "collectives/network/registry.hpp"
#include "collectives/network/spinning.hpp"
#include "collectives/network/yielding.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr unsigned polls_between_clocks = 16;
constexpr Clock::duration spin_time = 40us;
constexpr Clock::duration unsupervised_time = 200us;
constexpr Clock::duration yield_time = 2ms;
// A sleeper is woken by the link that it sleeps on, and has to wake itself for anything else.
constexpr Clock::duration shortest_nap = 1ms;
constexpr Clock::duration longest_nap = 20ms;
constexpr Clock::duration longest_unwatched_nap = 2ms;

thread_local Spinning spinning;
thread_local Yielding yielding;

class Driver {
 public:
  Driver(Fabric& fabric, Lock& lock, Wait& wait, Task* first)
      : fabric_(fabric), lock_(lock), wait_(wait), first_(first) {}

  void run() {
    while (!wait_.is_over()) {
      constexpr unsigned patience = 32;
      const bool advanced = fabric_.progress(lock_, first_, may_spin() ? patience : 0);
      if (advanced) note_progress();
      if (wait_.is_over()) return;
      if (!advanced && !std::exchange(is_stalled_, true)) is_spinning_ = spinning.is_worth_a_try();
      if (++polls_ % polls_between_clocks != 0 && (advanced || may_spin())) {
        pause(advanced);
        continue;
      }
      const Clock::time_point now = Clock::now();
      if (started_ == Clock::time_point()) started_ = now;
      if (now - started_ > unsupervised_time) wait_.supervise(now);
      if (!advanced && !wait_.is_over()) rest(now);
    }
  }

 private:
  [[nodiscard]] bool may_spin() const { return !fabric_.is_crowded() && is_spinning_; }

  void note_progress() {
    if (std::exchange(is_stalled_, false) && is_spinning_) spinning.note_spin(true);
    idle_since_ = {};
  }

  /// Lets other threads have the lock.
  void pause(bool advanced) {
    const ShortLock& mutex = *lock_.mutex();
    if (!advanced) cpu_relax();
    if (!mutex.is_wanted()) return;
    const Unlocked unlocked(lock_);
    for (int tries = 0; tries < 1000 && mutex.is_wanted(); ++tries) cpu_relax();
  }

  void rest(Clock::time_point now) {
    OtherFabrics others;
    {
      const Unlocked unlocked(lock_);
      others = help_other_fabrics(&fabric_);
    }
    if (idle_since_ == Clock::time_point() || others.have_advanced) idle_since_ = now;
    const Clock::duration idle = now - idle_since_;
    if (idle >= spin_time && std::exchange(is_spinning_, false)) spinning.note_spin(false);
    if (may_spin()) return;
    const bool must_stay_awake =
        (idle >= spin_time && wait_.tend(lock_)) | fabric_.was_asked_to_stay_awake();
    if ((must_stay_awake || idle < yield_time) && yielding.is_allowed(now)) return yield();
    const bool has_two_links = fabric_.remote() != nullptr && fabric_.has_neighbours();
    Link* awaited = has_two_links && first_ != nullptr ? first_->awaited_link() : nullptr;
    Link& link = awaited != nullptr            ? *awaited
                 : fabric_.remote() != nullptr ? *fabric_.remote()
                                               : *fabric_.local();
    const bool is_watched = !must_stay_awake && !others.have_requests &&
                            link.table().sleep != nullptr &&
                            (!has_two_links || (awaited != nullptr && !fabric_.has_requests()));
    if (is_watched) {
      // Notices and other ranks' messages may still come by the other link.
      sleep(link, std::clamp(idle / 2, shortest_nap,
                             has_two_links ? longest_unwatched_nap : longest_nap));
    } else {
      sleep(link, must_stay_awake
                      ? 1us
                      : std::clamp<Clock::duration>(idle / 16, 1us, longest_unwatched_nap));
    }
  }

  void yield() {
    const Unlocked unlocked(lock_);
    const Clock::time_point start = Clock::now();
    std::this_thread::yield();
    yielding.note_yield(start, Clock::now());
  }

  void sleep(Link& link, Clock::duration nap) {
    link.call_optional(&stretto_transport::arm);
    bool has_news = fabric_.progress(lock_, first_);
    if (TaskList& tasks = fabric_.tasks(); tasks.size() > TaskList::turns_per_poll)
      has_news |= tasks.run(lock_, tasks.size(), first_);
    if (has_news) note_progress();
    if (has_news || wait_.is_over()) nap = {};
    const Unlocked unlocked(lock_);
    if (link.table().sleep != nullptr) {
      link.table().sleep(link.endpoint(), std::chrono::nanoseconds(nap).count());
    } else {
      std::this_thread::sleep_for(nap);
    }
  }

  Fabric& fabric_;
  Lock& lock_;
  Wait& wait_;
  Task* first_;
  unsigned polls_ = 0;
  bool is_stalled_ = false;
  bool is_spinning_ = true;
  Clock::time_point started_;
  Clock::time_point idle_since_;
};

}  // namespace

void drive(Fabric& fabric, Lock& lock, Wait& wait, Task* first) {
  Driver(fabric, lock, wait, first).run();
}

OtherFabrics help_other_fabrics(const Fabric* except) {
  OtherFabrics others;
  const auto& known = fabrics_of_this_thread();
  // By index, because a continuation may add to the list.
  for (std::size_t i = 0; i < known.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const std::shared_ptr<Fabric> other = known[i].lock();
    if (other == nullptr || other.get() == except || !other->birthplace().is_here()) continue;
    if (Lock held = other->try_lock(); !held || other->has_requests()) {
      others.have_requests = true;
      if (held) others.have_advanced |= other->progress(held);
    }
  }
  return others;
}

}  // namespace stretto::detail
