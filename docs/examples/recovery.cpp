// mpirun --enable-recovery -n 4 ./recovery
//
// Sums the squares below a million in ten steps. One rank is killed on the way, and the others
// share out its work, as long as they are more than half.
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <stretto/stretto.hpp>

namespace {

constexpr std::uint64_t steps = 10;
constexpr std::uint64_t numbers_per_step = 100'000;

struct Progress {
  std::uint64_t step = 0;
  std::uint64_t total = 0;
};

void take_step(stretto::Communicator& comm, Progress& progress) {
  std::array<std::uint64_t, 1> sum{};
  const std::uint64_t first = progress.step * numbers_per_step;
  for (std::uint64_t n = first + comm.rank(); n < first + numbers_per_step; n += comm.size())
    sum[0] += n * n;
  comm.all_reduce(sum, stretto::sum);
  progress = {progress.step + 1, progress.total + sum[0]};
}

}  // namespace

int main() {
  auto comm = stretto::Communicator::world();
  const bool is_doomed = comm.rank() == 1;
  std::array<Progress, 1> progress{};
  while (true) {
    try {
      // The call that failed may have succeeded on some ranks, so all take up the furthest.
      comm.all_reduce(progress, [](Progress a, Progress b) { return a.step >= b.step ? a : b; });
      while (progress[0].step < steps) {
        if (is_doomed && progress[0].step == 4) std::raise(SIGKILL);
        take_step(comm, progress[0]);
      }
      break;
    } catch (const stretto::Error& error) {
      // A rank behind a broken link shows as a timeout.
      if (error.code() != stretto::ErrorCode::peer_lost &&
          error.code() != stretto::ErrorCode::timeout) {
        throw;
      }
      comm = comm.shrink();
      if (comm.rank() == 0) std::cout << error.what() << '\n';
      // The missing ranks may be alive and have shrunk too, and only one side may finish the job.
      if (!comm.is_majority()) {
        std::cerr << "stopping: only " << comm.size() << " ranks are left\n";
        return EXIT_FAILURE;
      }
    }
  }
  if (comm.rank() == 0)
    std::cout << comm.size() << " ranks finished: " << progress[0].total << '\n';
}
