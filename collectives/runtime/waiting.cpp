#include "collectives/runtime/waiting.hpp"

#include <algorithm>
#include <thread>

#include "collectives/runtime/group.hpp"
#include "support/per_thread.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration yield_time = 2ms;
// A sleeper is woken by the link that it sleeps on, and has to wake itself for anything else.
constexpr Clock::duration longest_nap = 20ms;
constexpr Clock::duration longest_unwatched_nap = 2ms;

auto& started_here() { return per_thread<std::vector<std::weak_ptr<Fabric>>, Waiter>(); }

}  // namespace

void Waiter::share_progress(Fabric& fabric) {
  const std::weak_ptr<Fabric> self = fabric.weak_from_this();
  for (const auto& known : started_here()) {
    if (!known.owner_before(self) && !self.owner_before(known)) return;
  }
  std::erase_if(started_here(), [](const auto& known) { return known.expired(); });
  started_here().push_back(self);
}

bool Waiter::help_others(bool& advanced) {
  if (started_here().empty()) return false;
  lock_.unlock();
  const bool any_running = poll_started_here(&fabric_, advanced);
  lock_.lock();
  return any_running;
}

bool Waiter::poll_started_here(const Fabric* except, bool& advanced) {
  bool any_running = false;
  // By index, because a continuation may add to the list.
  for (std::size_t i = 0; i < started_here().size(); ++i) {  // NOLINT(modernize-loop-convert)
    const std::shared_ptr<Fabric> other = started_here()[i].lock();
    if (other == nullptr || other.get() == except || !other->is_usable_here()) continue;
    if (Lock held = other->try_lock(); !held || other->has_running_operations()) {
      any_running = true;
      if (held) advanced |= Waiter(*other, held).poll();
    }
  }
  return any_running;
}

Clock::duration Waiter::choose_nap(Clock::time_point now) {
  bool advanced = false;
  const bool has_others = help_others(advanced);
  if (idle_since_ == Clock::time_point() || advanced) idle_since_ = now;
  const Clock::duration idle = now - idle_since_;
  is_spinning_ = idle < spin_time;
  if (may_spin()) return {};
  const bool must_stay_awake = !is_spinning_ && caller_ != nullptr && caller_->tend_caller(lock_);
  if (fabric_.was_asked_to_stay_awake() || must_stay_awake || idle < yield_time) {
    lock_.unlock();
    std::this_thread::yield();
    lock_.lock();
    return {};
  }
  const bool is_watched = !has_others && link_to_sleep_on().table().sleep != nullptr &&
                          (fabric_.remote() == nullptr || !fabric_.has_neighbours());
  return is_watched ? std::min(idle / 2, longest_nap) : std::min(idle / 16, longest_unwatched_nap);
}

Link& Waiter::link_to_sleep_on() const {
  return fabric_.remote() != nullptr ? *fabric_.remote() : *fabric_.local();
}

void Waiter::sleep(Link& link, Clock::duration nap) {
  lock_.unlock();
  if (link.table().sleep != nullptr) {
    link.table().sleep(link.endpoint(), std::chrono::nanoseconds(nap).count());
  } else {
    std::this_thread::sleep_for(nap);
  }
  lock_.lock();
}

}  // namespace stretto::detail
