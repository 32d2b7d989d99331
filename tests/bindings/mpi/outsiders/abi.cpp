// Compiled against a real <mpi.h>, it checks what support/any_mpi/abi.inc says of that MPI's ABI.
// The functions' types are checked by compiling. It prints each value that differs.
#include <dlfcn.h>
#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <type_traits>

#ifndef MPI_LOGICAL1  // before MPICH 5
#define MPI_LOGICAL1 MPI_DATATYPE_NULL
#define MPI_LOGICAL2 MPI_DATATYPE_NULL
#define MPI_LOGICAL4 MPI_DATATYPE_NULL
#define MPI_LOGICAL8 MPI_DATATYPE_NULL
#endif

namespace {

#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION >= 1
#define COLUMN(open_mpi, mpich, standard) (standard)
#elif defined(OPEN_MPI)
#define COLUMN(open_mpi, mpich, standard) (open_mpi)
#else
#define COLUMN(open_mpi, mpich, standard) (mpich)
#endif

// The same numbers as in support/any_mpi/mpi.h.
static_assert(sizeof(MPI_Request) == COLUMN(8, 4, 8) && sizeof(MPI_Status) == COLUMN(24, 20, 32));
static_assert(offsetof(MPI_Status, MPI_ERROR) == COLUMN(8, 16, 8));
static_assert(sizeof(MPI_Aint) == 8 && sizeof(MPI_Count) == 8 && MPI_SUCCESS == 0);
static_assert(MPI_MAX_ERROR_STRING >= 256 && MPI_MAX_ERROR_STRING <= 512);

int checked = 0;
int wrong = 0;

template <class Real, class Listed>
void compare(const char* name, Real real, Listed listed) {
  ++checked;
  if constexpr (std::is_same_v<Listed, const char*>) {
    if (static_cast<void*>(real) == dlsym(RTLD_DEFAULT, listed)) return;
  } else if constexpr (std::is_pointer_v<Real>) {
    if (reinterpret_cast<std::intptr_t>(real) == listed) return;
  } else if (static_cast<int>(real) == static_cast<int>(listed)) {
    return;
  }
  std::printf("%s differs\n", name);
  ++wrong;
}

}  // namespace

int main() {
#define HANDLE(type, name, ...) compare<type>(#name, name, COLUMN(__VA_ARGS__));
#define OPTIONAL_TYPE(name, ...)                                   \
  if (const MPI_Datatype type = (name); type != MPI_DATATYPE_NULL) \
    compare(#name, type, COLUMN(__VA_ARGS__));
#define NUMBER(type, name, ...) compare<type>(#name, name, COLUMN(__VA_ARGS__));
#define FUNCTION(name, parameters) \
  static_assert(std::is_same_v<decltype(PMPI_##name), int parameters>);
#include "support/any_mpi/abi.inc"
  std::printf("%d of %d differ\n", wrong, checked);
  return wrong;
}
