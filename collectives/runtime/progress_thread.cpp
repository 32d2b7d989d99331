#include "collectives/runtime/progress_thread.hpp"

#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {

void ProgressThread::stop(Fabric& fabric) {
  {
    const Lock lock = fabric.lock();
    is_stopping_ = true;
    wake();
  }
  // A continuation on this very thread may have dropped the last communicator.
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void ProgressThread::poll_network(Fabric& fabric) {
  constexpr std::chrono::milliseconds interval(20);
  Lock lock = fabric.lock();
  while (!is_stopping_) {
    const bool advanced = fabric.poll_network();
    bell_.wait_for(lock, advanced ? Clock::duration() : interval);
  }
}

void ProgressThread::run(Fabric& fabric) {
  // Peers may put to a stream or ask a question when nothing is running here.
  constexpr std::chrono::milliseconds idle_poll_interval(5);
  Lock lock = fabric.lock();
  while (!is_stopping_) {
    Waiter waiter(fabric, lock);
    const bool advanced = waiter.poll();
    fabric.check_peers(Clock::now());
    waiter.wait([&] { return !fabric.has_running_operations(); },
                [&](Clock::time_point now) { fabric.check_peers(now); });
    if (!is_stopping_) bell_.wait_for(lock, advanced ? Clock::duration() : idle_poll_interval);
  }
}

}  // namespace stretto::detail
