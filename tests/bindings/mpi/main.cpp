// Runs the situations that the arguments name. MPI's default handler ends the job at any error.
#include <span>

#include "program.hpp"

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  for (const char* name : std::span(argv + 1, argc - 1)) {
    situations().at(name)();
    if (rank_in() == 0) std::printf("passed %s\n", name);
  }
  return MPI_Finalize();
}
