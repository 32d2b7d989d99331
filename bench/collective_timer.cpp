// Preloaded in front of an MPI, or of libstretto-mpi.so, it times a program's blocking collectives
// in the same way for both. At MPI_Finalize each rank adds a line with its calls and their
// nanoseconds to the file that COLLECTIVE_TIMER_FILE names. programs.py uses it.
#include <dlfcn.h>
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

using Clock = std::chrono::steady_clock;

// Only one thread of the program may make collectives.
long calls = 0;
Clock::duration total{};

template <class Function, class... Arguments>
int timed(Function* function, Arguments... arguments) {
  const Clock::time_point start = Clock::now();
  const int result = function(arguments...);
  total += Clock::now() - start;
  ++calls;
  return result;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
// Not the PMPI_ function, which would pass Stretto by.
#define NEXT(name) reinterpret_cast<decltype(name)*>(dlsym(RTLD_NEXT, #name))

#define TIME(name, parameters, ...)       \
  int name parameters {                   \
    static auto* const next = NEXT(name); \
    return timed(next, __VA_ARGS__);      \
  }

#define BLOCK(Data, x) Data *x, int x##_count, MPI_Datatype x##_type
#define BLOCKS(Data, x) \
  Data *x, const int *x##_counts, const int *x##_offsets, MPI_Datatype x##_type
#define PASS_BLOCK(x) x, x##_count, x##_type
#define PASS_BLOCKS(x) x, x##_counts, x##_offsets, x##_type

#define EXCHANGE(name, IN, OUT)                                                                   \
  TIME(name, (IN(const void, in), OUT(void, out), MPI_Comm comm), PASS_##IN(in), PASS_##OUT(out), \
       comm)
#define ROOTED(name, IN, OUT)                                                              \
  TIME(name, (IN(const void, in), OUT(void, out), int root, MPI_Comm comm), PASS_##IN(in), \
       PASS_##OUT(out), root, comm)
#define REDUCTION(name, Count)                                                                    \
  TIME(name,                                                                                      \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm), in, \
       out, count, type, op, comm)
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
TIME(MPI_Barrier, (MPI_Comm comm), comm)
TIME(MPI_Bcast, (BLOCK(void, data), int root, MPI_Comm comm), PASS_BLOCK(data), root, comm)
TIME(MPI_Reduce,
     (const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
     in, out, count, type, op, root, comm)
ROOTED(MPI_Gather, BLOCK, BLOCK)
ROOTED(MPI_Gatherv, BLOCK, BLOCKS)
ROOTED(MPI_Scatter, BLOCK, BLOCK)
ROOTED(MPI_Scatterv, BLOCKS, BLOCK)
EXCHANGE(MPI_Allgather, BLOCK, BLOCK)
EXCHANGE(MPI_Allgatherv, BLOCK, BLOCKS)
EXCHANGE(MPI_Alltoall, BLOCK, BLOCK)
EXCHANGE(MPI_Alltoallv, BLOCKS, BLOCKS)
REDUCTION(MPI_Allreduce, int)
REDUCTION(MPI_Scan, int)
REDUCTION(MPI_Exscan, int)
REDUCTION(MPI_Reduce_scatter_block, int)
REDUCTION(MPI_Reduce_scatter, const int*)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// Stretto serves behind a tool only if MPI_Init has come to it through that tool.
int MPI_Init(int* argc, char*** argv) { return NEXT(MPI_Init)(argc, argv); }

int MPI_Finalize() {
  const char* path = std::getenv("COLLECTIVE_TIMER_FILE");
  std::FILE* file = path != nullptr ? std::fopen(path, "a") : nullptr;
  if (file != nullptr) {
    std::fprintf(file, "%ld %lld\n", calls,
                 static_cast<long long>(std::chrono::nanoseconds(total).count()));
  }
  if (file == nullptr || std::fclose(file) != 0) {
    std::fputs("the file that COLLECTIVE_TIMER_FILE names cannot be written\n", stderr);
    PMPI_Abort(MPI_COMM_WORLD, 1);
  }
  return NEXT(MPI_Finalize)();
}
