// What communicators cost to make.
//   creation N...      The processor time and memory of each rank, in jobs of N processes.
//   mpirun creation    Duplicating, one short call and freeing, beside MPI.
#include <array>
#include <ctime>
#include <fstream>
#include <iostream>
#include <stretto/mpi.hpp>
#include <stretto/stretto.hpp>

#include "bench/forked_ranks.hpp"
#include "bench/mpi_contender.hpp"
#include "bench/timing.hpp"

namespace {

using bench::ForkedRanks;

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

/// The ranks may share a few cores, so only the processor's time says what each costs.
template <class Make>
void measure(const char* name, int times, const ForkedRanks& ranks,
             std::vector<stretto::Communicator>& made, Make make) {
  ranks.barrier();
  const double before = resident_kib();
  ranks.barrier();
  const std::clock_t start = std::clock();
  for (int i = 0; i < times; ++i) made.push_back(make());
  const double milliseconds = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  ranks.barrier();
  std::array means{milliseconds / times, (resident_kib() - before) / times};
  ranks.barrier();
  made.back().all_reduce(means, stretto::average);
  if (made.back().rank() == 0) {
    std::cout << name << " of " << made.back().size() << " ranks on " << made.back().transport()
              << ": " << means[0] << " ms, " << means[1] << " KiB a rank\n";
  }
}

void measure_growth(int size) {
  const ForkedRanks ranks(size);
  ranks.run([&](const stretto::Bootstrap& bootstrap) {
    std::vector<stretto::Communicator> made;
    measure("the first communicator", 1, ranks, made,
            [&] { return stretto::Communicator(bootstrap); });
    measure("a duplicate", 10, ranks, made, [&] { return made.front().duplicate(); });
    ranks.barrier();
  });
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

int main(int argc, char** argv) try {
  for (const char* argument : std::span(argv + 1, argc - 1)) {
    const int size = std::atoi(argument);
    if (size < 1 || size > 1000) throw std::runtime_error("a number of ranks is from 1 to 1000");
    measure_growth(size);
  }
  if (argc > 1) return 0;
  MPI_Init(&argc, &argv);
  {
    stretto::Communicator world = stretto::adopt(MPI_COMM_WORLD);
    measure_lives(world);
  }
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << "creation: " << error.what() << '\n';
  return 1;
}
