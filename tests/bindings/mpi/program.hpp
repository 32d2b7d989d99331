#pragma once

#include <mpi.h>

#include <cstdio>
#include <functional>
#include <map>
#include <string>

/// Ends the job unless `holds`.
inline void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", what.c_str());
  PMPI_Abort(MPI_COMM_WORLD, 1);
}

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int size_of(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

/// Compares seeded random collectives with what the host MPI's PMPI_ functions give.
void run_random_calls(MPI_Comm comm, unsigned seed, int calls);

const std::map<std::string, std::function<void()>>& situations();
