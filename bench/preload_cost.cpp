// What libstretto-mpi.so adds to a native call:
//   mpirun -n 2 --bind-to core -x LD_PRELOAD=libstretto-mpi.so preload-cost
//
// Where a communicator's slots happen to lie in the caches matters as much as that, so each side
// has many, and the result is the median difference between neighbouring batches.
#include <array>
#include <cstdio>
#include <stretto/mpi.hpp>

#include "bench/timing.hpp"

namespace {

constexpr int communicators = 32;
constexpr int rounds = 40;
constexpr int calls = 2000;

template <class Call>
double nanoseconds_for(Call call) {
  for (int i = 0; i < calls / 10; ++i) call();
  const auto start = bench::Clock::now();
  for (int i = 0; i < calls; ++i) call();
  return std::chrono::duration<double, std::nano>(bench::Clock::now() - start).count() / calls;
}

struct Pair {
  stretto::Communicator native;
  MPI_Comm preloaded = MPI_COMM_NULL;
};

template <class Native, class Preloaded>
void compare(const char* name, std::vector<Pair>& pairs, Native native, Preloaded preloaded) {
  std::vector<double> bases;
  std::vector<double> differences;
  for (int round = 0; round < rounds; ++round) {
    for (Pair& pair : pairs) {
      bases.push_back(nanoseconds_for([&] { native(pair.native); }));
      differences.push_back(nanoseconds_for([&] { preloaded(pair.preloaded); }) - bases.back());
    }
  }
  if (pairs[0].native.rank() != 0) return;
  std::printf("%-10s native %4.0f ns, added %3.0f ns\n", name, bench::quantile(bases, 0.5),
              bench::quantile(differences, 0.5));
}

void compare_all() {
  stretto::Communicator world = stretto::adopt(MPI_COMM_WORLD);
  std::vector<Pair> pairs;
  for (int i = 0; i < communicators; ++i) {
    pairs.push_back({world.duplicate()});
    MPI_Comm_dup(MPI_COMM_WORLD, &pairs.back().preloaded);
  }
  constexpr int count = 16;
  std::array<float, count> in{1};
  std::array<float, count> out{};
  std::vector<float> all(count * world.size());
  compare("barrier", pairs, [&](auto& comm) { comm.barrier(); }, MPI_Barrier);
  compare(
      "bcast", pairs, [&](auto& comm) { comm.bcast(in, 0); },
      [&](MPI_Comm comm) { MPI_Bcast(in.data(), count, MPI_FLOAT, 0, comm); });
  compare(
      "all_gather", pairs, [&](auto& comm) { comm.all_gather(in, all); },
      [&](MPI_Comm comm) {
        MPI_Allgather(in.data(), count, MPI_FLOAT, all.data(), count, MPI_FLOAT, comm);
      });
  compare(
      "all_reduce", pairs, [&](auto& comm) { comm.all_reduce(in, out, stretto::sum); },
      [&](MPI_Comm comm) {
        MPI_Allreduce(in.data(), out.data(), count, MPI_FLOAT, MPI_SUM, comm);
      });
  if (out[0] != static_cast<float>(world.size())) throw std::runtime_error("a sum is wrong");
}

}  // namespace

// MPI's default error handler ends the job, so no call here can return a failure.
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  compare_all();
  return MPI_Finalize();
}
