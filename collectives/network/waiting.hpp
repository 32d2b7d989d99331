#pragma once

#include "collectives/network/fabric.hpp"

namespace stretto::detail {

/// What a thread waits for. Its methods are called with the fabric's lock.
class Wait {
 public:
  virtual bool is_over() = 0;
  /// Called now and then once the wait has lasted a while, however busy the fabric is.
  virtual void supervise(Clock::time_point now) = 0;
  /// Called before each rest. True if the thread must not sleep.
  virtual bool tend(Lock& /*lock*/) { return false; }

 protected:
  ~Wait() = default;
};

/// Drives a fabric until a wait is over, with `first`, which may be null, ahead of other tasks.
/// With nothing to do it spins briefly, then yields, then sleeps. On a crowded host it does not
/// spin.
void drive(Fabric& fabric, Lock& lock, Wait& wait, Task* first = nullptr);

struct OtherFabrics {
  bool have_requests = false;
  bool have_advanced = false;
};

/// Polls this thread's fabrics but `except`, which may be null. The thread holds no lock.
OtherFabrics help_other_fabrics(const Fabric* except);

}  // namespace stretto::detail
