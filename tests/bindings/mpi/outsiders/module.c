/* A module that brings its own MPI, and asks by a weak declaration whether that has MPI 4. */
#include <mpi.h>
#include <stdio.h>

#if MPI_VERSION < 4
int MPI_Bcast_c(void* data, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm);
#endif
#pragma weak MPI_Bcast_c

void run(void) {
  int ranks = 1;
  MPI_Init(NULL, NULL);
  MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d ranks, large counts: %d\n", ranks, &MPI_Bcast_c != NULL);
  MPI_Finalize();
}
