#pragma once

#include <mpi.h>

#include <cstdio>
#include <functional>
#include <map>
#include <string>

#if MPI_VERSION < 4 && defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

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

inline int sum_of_ones(MPI_Comm comm = MPI_COMM_WORLD) {
  int value = 1;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
  return value;
}

inline int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

inline std::string text_of(int code) {
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.substr(0, length);
}

/// A copy of the world whose errors are returned.
inline MPI_Comm forgiving_world() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

/// Compares seeded random collectives with what the host MPI's PMPI_ functions give.
void run_random_calls(MPI_Comm comm, unsigned seed, int calls);

using Situations = std::map<std::string, std::function<void()>>;

Situations general_situations();
Situations bending_situations();
Situations request_situations();
Situations skipping_situations();
Situations type_situations();
