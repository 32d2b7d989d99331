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
    const bool advanced = fabric.progress(lock);
    fabric.check_peers(Clock::now());
    NoRequests wait(fabric);
    drive(fabric, lock, wait);
    if (!is_stopping_) bell_.wait_for(lock, advanced ? Clock::duration() : idle_poll_interval);
  }
}

}  // namespace stretto::detail
