#include "stretto/detail/mpi_calls.hpp"

#include <thread>

#include "collectives/network/waiting.hpp"
#include "collectives/setup/settings.hpp"

namespace stretto::detail {

std::mutex& mpi_mutex() {
  static std::mutex mutex;
  return mutex;
}

void poll_mpi(const Options& options, const std::function<bool()>& is_done) {
  using namespace std::chrono_literals;
  Clock::duration timeout{};
  try {
    timeout = timeout_of(options).limit();
  } catch (const Error&) {
    timeout = 600s;  // the ranks tell each other of a bad value through this very wait
  }
  const Clock::time_point start = Clock::now();
  while (true) {
    if (const std::scoped_lock lock(mpi_mutex()); is_done()) return;
    const bool advanced = help_other_fabrics(nullptr).have_advanced;
    const Clock::duration waited = Clock::now() - start;
    if (advanced || waited < 10ms || (options.while_waiting && options.while_waiting())) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, 2ms));
    }
    if (waited > timeout) {
      raise(ErrorCode::timeout,
            "start-up timed out after {}: not every rank of the MPI communicator has arrived",
            describe_time(timeout));
    }
  }
}

}  // namespace stretto::detail
