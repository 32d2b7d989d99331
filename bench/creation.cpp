// The time and memory that each rank spends on making communicators. Start it with mpirun.
#include <array>
#include <fstream>
#include <iostream>
#include <stretto/mpi.hpp>
#include <stretto/stretto.hpp>

#include "bench/mpi_contender.hpp"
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

/// Microseconds for one `cycle` on the slowest rank, in a batch.
template <class Cycle>
double time_cycles(Cycle cycle) {
  constexpr int cycles = 50;
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = bench::Clock::now();
  for (int i = 0; i < cycles; ++i) cycle();
  const std::chrono::duration<double, std::micro> elapsed = bench::Clock::now() - start;
  return bench::MpiContender::slowest(elapsed.count() / cycles);
}

/// A communicator's whole life: it is duplicated, makes one short call and is freed.
void measure_lives(stretto::Communicator& comm) {
  std::array<int, 1> ranks{};
  const std::array one{1};
  const auto check = [&] {
    if (std::exchange(ranks[0], 0) != comm.size()) throw std::runtime_error("wrong result");
  };
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < 9; ++round) {
    ours.push_back(time_cycles([&] {
      comm.duplicate().all_reduce(one, ranks, stretto::sum);
      check();
    }));
    theirs.push_back(time_cycles([&] {
      MPI_Comm duplicate = MPI_COMM_NULL;
      MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
      MPI_Allreduce(one.data(), ranks.data(), 1, MPI_INT, MPI_SUM, duplicate);
      MPI_Comm_free(&duplicate);
      check();
    }));
  }
  if (comm.rank() == 0) {
    std::cout << "duplicate, all-reduce and free: " << bench::quantile(ours, 0.5)
              << " us, and in MPI " << bench::quantile(theirs, 0.5) << " us\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    std::vector<stretto::Communicator> made;
    measure("the first communicator", 1, made, [] { return stretto::adopt(MPI_COMM_WORLD); });
    measure("a duplicate", 100, made, [&] { return made.front().duplicate(); });
    made.erase(made.begin() + 1, made.end());
    measure_lives(made.front());
  }
  MPI_Finalize();
}
