// A program that starts MPI itself, and gives some of its ranks to Stretto.
#include <array>
#include <iostream>
#include <stretto/mpi.hpp>
#include <stretto/stretto.hpp>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  auto world = stretto::Communicator::world();
  MPI_Comm same_parity = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() % 2, 0, &same_parity);
  auto half = stretto::adopt(same_parity);
  MPI_Comm_free(&same_parity);

  std::array ranks{world.rank()};
  half.all_reduce(ranks, stretto::sum);
  if (world.rank() == 0) std::cout << "the even ranks add up to " << ranks[0] << '\n';
  MPI_Finalize();
}
