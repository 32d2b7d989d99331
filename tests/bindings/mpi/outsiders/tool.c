/* A profiling tool, which counts barriers. With WRAPS_INIT it also takes over MPI_Init_thread. */
#include <mpi.h>
#include <stdio.h>

static int barriers;

#ifdef WRAPS_INIT
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  puts("the tool has started");
  return PMPI_Init_thread(argc, argv, required, provided);
}
#endif

int MPI_Barrier(MPI_Comm comm) {
  ++barriers;
  return PMPI_Barrier(comm);
}

int MPI_Finalize(void) {
  printf("the tool saw %d barriers\n", barriers);
  return PMPI_Finalize();
}
