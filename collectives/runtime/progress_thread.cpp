#include "collectives/runtime/progress_thread.hpp"

#include <utility>

#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {

ProgressThread::ProgressThread(std::weak_ptr<Fabric> fabric)
    : thread_(run, std::move(fabric), alarm_) {}

ProgressThread::~ProgressThread() {
  wake();
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void ProgressThread::wake() {
  const std::scoped_lock lock(alarm_->mutex);
  alarm_->is_ringing = true;
  alarm_->bell.notify_one();
}

void ProgressThread::run(const std::weak_ptr<Fabric>& fabric, const std::shared_ptr<Alarm>& alarm) {
  // Peers may put to a stream or ask a question when nothing is running here.
  constexpr std::chrono::milliseconds idle_poll_interval(5);
  while (true) {
    if (const std::shared_ptr<Fabric> held = fabric.lock()) {
      Lock lock = held->lock();
      Waiter waiter(*held, lock);
      while (waiter.poll() && !held->has_running_operations()) {
      }
      held->check_peers(Clock::now());
      waiter.wait([&] { return !held->has_running_operations(); },
                  [&](Clock::time_point now) { held->check_peers(now); });
    } else {
      return;
    }
    std::unique_lock lock(alarm->mutex);
    alarm->bell.wait_for(lock, idle_poll_interval,
                         [&] { return std::exchange(alarm->is_ringing, false); });
  }
}

}  // namespace stretto::detail
