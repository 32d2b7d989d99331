// One contender of compare.py, built against Stretto or against any MPI.
//
// Each rank reads "op bytes seconds" from its own pipe in the given folder. Rank 0 answers with a
// line of JSON that gives a batch's time for each of the contender's variants; all but the floor
// have one, with no name. Between batches every rank sleeps in that read, so all contenders can be
// alive at once and take turns within milliseconds.
#include <fstream>
#include <iostream>
#include <optional>
#include <sstream>

#include "bench/timing.hpp"
#ifdef WORKER_USES_MPI
#include "bench/mpi_contender.hpp"
#else
#include "bench/floor_search.hpp"
#endif

namespace {

using Work = bench::Workload<float>;

struct Variant {
  std::string name;
  std::function<double()> time_batch;
};

template <class Contender>
std::vector<Variant> variants_of(Contender& contender, Work& work, double seconds) {
  return {{"", bench::prepare_batches(contender, work, seconds)}};
}

#ifndef WORKER_USES_MPI
std::vector<Variant> variants_of(bench::FloorContender& floor, Work& work, double seconds) {
  std::vector<Variant> variants;
  for (const bench::FloorVariant& variant : bench::search_floor(floor, work, seconds)) {
    floor.prepare(variant, work);
    variants.push_back({bench::describe(variant, work.which()),
                        [&, variant, batch = bench::prepare_batches(floor, work, seconds)] {
                          floor.prepare(variant, work);
                          return batch();
                        }});
  }
  return variants;
}
#endif

template <class Contender>
void serve(Contender contender, int rank, int size, const std::string& folder,
           const bench::Allocator& allocate) {
  std::ifstream orders(folder + "/" + std::to_string(rank));
  std::ofstream answers;
  if (rank == 0) answers.open(folder + "/answers");
  std::optional<Work> work;
  std::vector<Variant> variants;
  std::string op;
  std::size_t bytes = 0;
  double seconds = 0;
  while (orders >> op >> bytes >> seconds) {
    const auto which =
        bench::Case::of_size(bench::ops_by_name().at(op), size, bytes, sizeof(float), false);
    if (!work || work->which().count != which.count || work->which().op != which.op) {
      work.emplace(which, rank, allocate);
      variants = variants_of(contender, *work, seconds);
    }
    std::ostringstream times;
    for (const Variant& variant : variants) {
      times << (&variant == variants.data() ? "{\"" : ", \"") << variant.name
            << "\": " << variant.time_batch();
    }
    contender.barrier();  // no rank is still checking when the next contender starts
    if (rank == 0) answers << times.str() << "}\n" << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: worker FOLDER [allocated | floor SHARED_FILE]");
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
  if (role == "floor" && argc > 3) {
    serve(bench::FloorContender(world, argv[3]), world.rank(), world.size(), argv[1],
          bench::allocate_ordinary);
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
