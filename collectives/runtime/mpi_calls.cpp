#include "stretto/detail/mpi_calls.hpp"

#include <thread>

#include "collectives/runtime/settings.hpp"
#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {

std::mutex& mpi_mutex() {
  static std::mutex mutex;
  return mutex;
}

void poll_mpi(const Options& options, const std::function<bool()>& is_done) {
  using namespace std::chrono_literals;
  std::chrono::duration<double> timeout{};
  const Clock::time_point start = Clock::now();
  while (true) {
    if (const std::scoped_lock lock(mpi_mutex()); is_done()) return;
    bool advanced = false;
    Waiter::poll_started_here(nullptr, advanced);
    const Clock::duration waited = Clock::now() - start;
    if (advanced || waited < 10ms) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, 2ms));
    // Read late, since the ranks first report a bad setting to each other through this very wait.
    if (timeout == 0s && waited > 1s) timeout = Settings(options).timeout;
    if (timeout > 0s && waited > timeout) {
      raise(ErrorCode::timeout,
            "start-up timed out after {:g} s: not every rank of the MPI communicator has arrived",
            timeout.count());
    }
  }
}

}  // namespace stretto::detail
