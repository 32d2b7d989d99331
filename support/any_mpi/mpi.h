// An <mpi.h> for whichever MPI the process turns out to have, so that one build serves them all.
//
// The ABIs of MPI differ in the values of their constants, in the layout of a status, and in
// whether a handle is a pointer or an int. So constants and PMPI_ functions are variables here,
// which `bind_mpi` fills. A handle is a machine word: x86-64 and AArch64 pass an int in the low
// half of the register or stack slot that a pointer would take, and ignore the other half.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

namespace stretto::any_mpi {

enum class Family { open_mpi, mpich, standard };

struct Abi {
  Family family;
  std::size_t handle_bytes;
  std::uintptr_t handle_mask;
  std::size_t status_bytes;
  std::size_t status_error_offset;
};

inline constexpr Abi open_mpi_abi{Family::open_mpi, 8, UINT64_MAX, 24, 8};
inline constexpr Abi mpich_abi{Family::mpich, 4, UINT32_MAX, 20, 16};
inline constexpr Abi standard_abi{Family::standard, 8, UINT64_MAX, 32, 8};

inline Abi abi = standard_abi;

template <class Tag>
struct Handle {
  std::uintptr_t word;

  [[nodiscard]] std::uintptr_t value() const { return word & abi.handle_mask; }
  bool operator==(const Handle& other) const { return value() == other.value(); }

  /// Handles that the program or the MPI has stored may be narrower than this type, so they are
  /// reached only through these.
  static Handle* at(Handle* array, std::size_t index) {
    return reinterpret_cast<Handle*>(reinterpret_cast<char*>(array) + index * abi.handle_bytes);
  }
  static Handle load(const void* place) {
    Handle handle{};
    abi.handle_bytes == 4 ? std::memcpy(&handle, place, 4) : std::memcpy(&handle, place, 8);
    return handle;
  }
  void store(void* place) const {
    abi.handle_bytes == 4 ? std::memcpy(place, this, 4) : std::memcpy(place, this, 8);
  }
};

using MPI_Comm = Handle<struct CommTag>;
using MPI_Datatype = Handle<struct DatatypeTag>;
using MPI_Errhandler = Handle<struct ErrhandlerTag>;
using MPI_Group = Handle<struct GroupTag>;
using MPI_Info = Handle<struct InfoTag>;
using MPI_Message = Handle<struct MessageTag>;
using MPI_Op = Handle<struct OpTag>;
using MPI_Request = Handle<struct RequestTag>;
using MPI_Aint = std::int64_t;
using MPI_Count = std::int64_t;

/// As large as any ABI's.
struct MPI_Status {
  std::uint64_t words[4];
};

using MPI_Comm_copy_attr_function = int(MPI_Comm, int, void*, void*, void*, int*);
using MPI_Comm_delete_attr_function = int(MPI_Comm, int, void*, void*);
using MPI_Type_copy_attr_function = int(MPI_Datatype, int, void*, void*, void*, int*);
using MPI_Type_delete_attr_function = int(MPI_Datatype, int, void*, void*);

template <class Object>
int copy_no_attribute(Object, int, void*, void*, void*, int* is_copied) {
  *is_copied = 0;
  return 0;
}

inline constexpr auto MPI_COMM_NULL_COPY_FN = copy_no_attribute<MPI_Comm>;
inline constexpr auto MPI_TYPE_NULL_COPY_FN = copy_no_attribute<MPI_Datatype>;
inline constexpr int MPI_SUCCESS = 0;
inline constexpr int MPI_MAX_ERROR_STRING = 512;  // the most of any ABI

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HANDLE(type, name, ...) inline type name{};
#define OPTIONAL_TYPE(name, ...) inline MPI_Datatype name{};
#define NUMBER(type, name, ...) inline type name{};
#define FUNCTION(name, parameters) inline int(*PMPI_##name) parameters = nullptr;
#include "support/any_mpi/abi.inc"
// NOLINTEND(bugprone-macro-parentheses)

/// Null before MPI 4.
inline int (*PMPI_Type_get_envelope_c)(MPI_Datatype, MPI_Count*, MPI_Count*, MPI_Count*, MPI_Count*,
                                       int*) = nullptr;
inline int (*PMPI_Type_get_contents_c)(MPI_Datatype, MPI_Count, MPI_Count, MPI_Count, MPI_Count,
                                       int*, MPI_Aint*, MPI_Count*, MPI_Datatype*) = nullptr;

int MPI_Comm_c2f(MPI_Comm comm);
MPI_Comm MPI_Comm_f2c(int comm);
int MPI_Type_c2f(MPI_Datatype type);

/// Fills in all of the above from the MPI that holds this function, and returns that MPI's name
/// and version. Throws ErrorCode::unavailable for one whose ABI is not known.
std::string bind_mpi(const void* function);

}  // namespace stretto::any_mpi

using namespace stretto::any_mpi;
