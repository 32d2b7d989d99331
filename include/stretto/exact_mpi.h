/* Exact sums for a C or C++ program that has only MPI's communicators. It compiles against the
 * program's own MPI. */
#ifndef STRETTO_EXACT_MPI_H
#define STRETTO_EXACT_MPI_H

#include <mpi.h>

#include "stretto/stretto.h"

/* An MPI_User_function for accumulators. */
static inline void stretto_exact_mpi_merge(void* from, void* into, int* count, MPI_Datatype* type) {
  (void)type;
  for (int i = 0; i < *count; ++i) {
    stretto_exact_merge((stretto_exact_accumulator*)into + i,
                        (const stretto_exact_accumulator*)from + i);
  }
}

/* Sums `count` accumulators, of C or C++, over the ranks, in place. Returns an MPI error code. */
static inline int stretto_exact_mpi_all_reduce(void* accumulators, int count, MPI_Comm comm) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;
  int code = MPI_Type_contiguous(STRETTO_EXACT_WORDS, MPI_INT64_T, &type);
  if (code == MPI_SUCCESS) code = MPI_Type_commit(&type);
  if (code == MPI_SUCCESS) code = MPI_Op_create(stretto_exact_mpi_merge, 1, &op);
  if (code == MPI_SUCCESS) code = MPI_Allreduce(MPI_IN_PLACE, accumulators, count, type, op, comm);
  if (op != MPI_OP_NULL) MPI_Op_free(&op);
  if (type != MPI_DATATYPE_NULL) MPI_Type_free(&type);
  return code;
}

#endif
