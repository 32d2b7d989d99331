/* An MPI program that uses nothing of the library but its accumulators. */
#include <stdio.h>
#include <stretto/exact_mpi.h>

int main(void) {
  int rank = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const double terms[3] = {1e300, 0.25, -1e300};
  stretto_exact_accumulator sums[2] = {0};
  double results[2] = {0};
  if (stretto_exact_add(&sums[0], &terms[rank], 1, STRETTO_F64) != STRETTO_OK ||
      stretto_exact_add(&sums[1], terms, 3, STRETTO_F64) != STRETTO_OK ||
      stretto_exact_mpi_all_reduce(sums, 2, MPI_COMM_WORLD) != MPI_SUCCESS ||
      stretto_exact_round(&sums[0], STRETTO_F64, &results[0]) != STRETTO_OK ||
      stretto_exact_round(&sums[1], STRETTO_F64, &results[1]) != STRETTO_OK) {
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  printf("%g %g\n", results[0], results[1]);
  return MPI_Finalize();
}
