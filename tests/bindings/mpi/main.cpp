// Runs the situations that the arguments name. MPI's default handler ends the job at any error.
#include <cstdlib>
#include <span>

#include "program.hpp"

// MPI allows a program to go on after main has returned.
void finish() {
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}

int main(int argc, char** argv) {
  const bool ends_late = argc == 1 && std::atexit(finish) == 0;
  int provided = 0;
  const bool is_single = std::getenv("SINGLE_THREAD") != nullptr;
  MPI_Init_thread(&argc, &argv, is_single ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
  Situations situations;
  for (auto some : {general_situations, bending_situations, request_situations, skipping_situations,
                    type_situations}) {
    situations.merge(some());
  }
  for (const char* name : std::span(argv + 1, argc - 1)) {
    situations.at(name)();
    if (rank_in() == 0) std::printf("passed %s\n", name);
  }
  return ends_late ? 0 : MPI_Finalize();
}
