// The time and memory that each rank spends on making communicators. Start it with mpirun.
#include <array>
#include <fstream>
#include <iostream>
#include <stretto/mpi.hpp>
#include <stretto/stretto.hpp>

#include "bench/timing.hpp"

namespace {

/// Private pages, and this process's share of shared ones. Code is left out.
double resident_kib() {
  std::ifstream rollup("/proc/self/smaps_rollup");
  double total = 0;
  double kib = 0;
  for (std::string word; rollup >> word;) {
    if ((word == "Pss_Anon:" || word == "Pss_Shmem:") && rollup >> kib) total += kib;
  }
  return total;
}

template <class Make>
void measure(const char* name, int times, std::vector<stretto::Communicator>& made, Make make) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double before = resident_kib();
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = bench::Clock::now();
  for (int i = 0; i < times; ++i) made.push_back(make());
  const std::chrono::duration<double, std::milli> elapsed = bench::Clock::now() - start;
  MPI_Barrier(MPI_COMM_WORLD);
  std::array means{elapsed.count() / times, (resident_kib() - before) / times};
  made.front().all_reduce(means, stretto::average);
  if (made.front().rank() == 0) {
    std::cout << name << " on " << made.back().transport() << ": " << means[0] << " ms, "
              << means[1] << " KiB a rank\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    std::vector<stretto::Communicator> made;
    measure("the first communicator", 1, made, [] { return stretto::adopt(MPI_COMM_WORLD); });
    measure("a duplicate", 100, made, [&] { return made.front().duplicate(); });
  }
  MPI_Finalize();
}
