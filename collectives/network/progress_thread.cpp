#include "collectives/network/progress_thread.hpp"

#include "collectives/network/waiting.hpp"

namespace stretto::detail {
namespace {

class NoRequests final : public Wait {
 public:
  explicit NoRequests(Fabric& fabric) : fabric_(fabric) {}
  bool is_over() override { return !fabric_.has_requests(); }
  void supervise(Clock::time_point now) override { fabric_.check_peers(now); }

 private:
  Fabric& fabric_;
};

}  // namespace

void ProgressThread::stop(Fabric& fabric) {
  {
    const std::scoped_lock idle(idle_mutex_);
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

// A rank that is in a call polls for itself, and may share its core with this thread. So this never
// waits for the lock, and goes on at once only while nobody else polls.
void ProgressThread::poll_network(Fabric& fabric) {
  constexpr std::chrono::milliseconds interval(20);
  std::unique_lock idle(idle_mutex_);
  for (unsigned polls = 0; !is_stopping_;) {
    bool goes_on = false;
    if (const Lock lock = fabric.try_lock()) {
      const bool is_alone = std::exchange(polls, fabric.polls()) == fabric.polls();
      goes_on = fabric.poll_network() && is_alone;
    }
    bell_.wait_for(idle, goes_on ? Clock::duration() : interval);
  }
}

void ProgressThread::run(Fabric& fabric) {
  // Peers may put to a stream or ask a question when nothing is running here.
  constexpr std::chrono::milliseconds idle_poll_interval(5);
  Lock lock = fabric.lock();
  while (!is_stopping_) {
    const bool advanced = fabric.progress(lock);
    fabric.check_peers(Clock::now());
    NoRequests wait(fabric);
    drive(fabric, lock, wait);
    if (!is_stopping_) bell_.wait_for(lock, advanced ? Clock::duration() : idle_poll_interval);
  }
}

}  // namespace stretto::detail
