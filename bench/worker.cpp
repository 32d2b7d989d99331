// One contender of compare.py, built against Stretto or against any MPI.
//
// Each rank reads "op bytes seconds" from its own pipe in the given folder, and rank 0 answers with
// a batch's time. Between batches every rank sleeps in that read, so all contenders can be alive at
// once and take turns within milliseconds.
#include <fstream>
#include <iostream>
#include <optional>

#include "bench/timing.hpp"
#ifdef WORKER_USES_MPI
#include "bench/mpi_contender.hpp"
#else
#include "bench/floor_contender.hpp"
#endif

namespace {

template <class Contender>
void serve(Contender contender, int rank, int size, const std::string& folder,
           const bench::Allocator& allocate) {
  std::ifstream orders(folder + "/" + std::to_string(rank));
  std::ofstream answers;
  if (rank == 0) answers.open(folder + "/answers");
  std::optional<bench::Workload<float>> workload;
  std::size_t calls = 0;
  std::string op;
  std::size_t bytes = 0;
  double seconds = 0;
  while (orders >> op >> bytes >> seconds) {
    const auto which =
        bench::Case::of_size(bench::ops_by_name().at(op), size, bytes, sizeof(float), false);
    if (!workload || workload->which().count != which.count || workload->which().op != which.op) {
      workload.emplace(which, rank, allocate);
      bench::verify(contender, *workload);
      calls = bench::calls_for(contender, *workload, seconds);
    }
    const double mean = bench::time_batch(contender, *workload, calls);
    contender.barrier();  // no rank is still checking when the next contender starts
    if (rank == 0) answers << mean << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: worker FOLDER [allocated|floor]");
#ifdef WORKER_USES_MPI
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  serve(bench::MpiContender(), rank, size, argv[1], bench::allocate_ordinary);
  MPI_Finalize();
#else
  auto world = stretto::Communicator::world();
  const bench::StrettoContender contender(world);
  const std::string role = argc > 2 ? argv[2] : "";
  if (role == "floor") {
    serve(bench::FloorContender(world, argv[1] + std::string("/lines")), world.rank(), world.size(),
          argv[1], bench::allocate_ordinary);
  } else {
    serve(contender, world.rank(), world.size(), argv[1],
          role == "allocated" ? contender.shared_allocator()
                              : bench::Allocator(bench::allocate_ordinary));
  }
#endif
  return 0;
} catch (const std::exception& error) {
  std::cerr << "worker: " + std::string(error.what()) + "\n";
  return 1;
}
