#include "transports/shared/control.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

#include "support/system.hpp"

namespace stretto::detail {

void Control::arm(int index) const {
  // Counted first, or a ring in between would make the count too low, and hide another sleeper.
  island().sleepers.fetch_add(1);
  if (rank(index).doorbell.exchange(1) != 0) island().sleepers.fetch_sub(1);
}

void Control::sleep(int index, std::int64_t nanoseconds) const {
  const timespec nap = to_timespec(nanoseconds);
  const bool was_rung = nanoseconds > 0 && (syscall(SYS_futex, &rank(index).doorbell, FUTEX_WAIT, 1,
                                                    &nap, nullptr, 0) == 0 ||
                                            errno == EAGAIN);
  // Disarming is a ring, because another thread of this rank may sleep on the same doorbell.
  if (!was_rung) ring(index);
}

void Control::wake(int index) const {
  if (rank(index).doorbell.exchange(0) == 0) return;
  island().sleepers.fetch_sub(1);
  syscall(SYS_futex, &rank(index).doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace stretto::detail
