/* An MPI with an ABI of its own, and with -DPROGRAM a program of that MPI's. */
#include <stdio.h>

typedef long Handle;

int MPI_Init(int* argc, char*** argv);
int MPI_Igather(const char* in, int in_count, Handle in_type, const char* out, int out_count,
                Handle out_type, int root, Handle comm, Handle* request);
int MPI_Wait(Handle* request, void* status);

#ifdef PROGRAM

int main(void) {
  Handle request = 8;
  return MPI_Init(NULL, NULL) ||
         MPI_Igather("0", 1, 2L << 40, "3", 4, 5L << 40, 6, 7L << 40, &request) ||
         MPI_Wait(&request, NULL);
}

#else

int PMPI_Get_library_version(char* text, int* length) {
  *length = snprintf(text, 16, "Tiny MPI 1.0");
  return 0;
}

int PMPI_Init(int* argc, char*** argv) { return argc != NULL || argv != NULL; }

int MPI_Init(int* argc, char*** argv) { return PMPI_Init(argc, argv); }

int MPI_Igather(const char* in, int in_count, Handle in_type, const char* out, int out_count,
                Handle out_type, int root, Handle comm, Handle* request) {
  printf("%s %d %ld %s %d %ld %d %ld %ld\n", in, in_count, in_type >> 40, out, out_count,
         out_type >> 40, root, comm >> 40, *request);
  *request = 0;
  return 0;
}

int MPI_Wait(Handle* request, void* status) { return *request != 0 || status != NULL; }

#endif
