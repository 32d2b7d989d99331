#include "support/any_mpi/mpi.h"

#include <dlfcn.h>

#include <bit>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "stretto/error.hpp"
#include "support/any_mpi/libraries.hpp"

namespace stretto::any_mpi {
namespace {

static_assert(sizeof(void*) == 8 && std::endian::native == std::endian::little);

// MPICH's handles are its Fortran handles, so these stay null there.
int (*comm_to_int)(MPI_Comm) = nullptr;
MPI_Comm (*comm_from_int)(int) = nullptr;
int (*type_to_int)(MPI_Datatype) = nullptr;

class Binder {
 public:
  explicit Binder(const void* function) : library_(library_of(function)), name_(file_of(function)) {
    int (*get_version)(char*, int*) = nullptr;
    std::string text(16384, '\0');  // longer than any MPI_MAX_LIBRARY_VERSION_STRING
    int length = 0;
    if (!find(get_version, "PMPI_Get_library_version") || get_version(text.data(), &length) != 0) {
      refuse("it does not tell its version");
    }
    name_.clear();
    for (const char letter : std::string_view(text.c_str())) {
      if (letter == ',' || letter == '\n') break;
      const bool is_blank = letter == ' ' || letter == '\t';
      if (!is_blank || !name_.ends_with(' ')) name_ += is_blank ? ' ' : letter;
    }
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  [[nodiscard]] Abi choose_abi() const {
    // An MPI with an ABI of its own may have this function too, and then answers -1.
    int (*get_abi)(int*, int*) = nullptr;
    int major = -1;
    int minor = -1;
    if (find(get_abi, "PMPI_Abi_get_version") && get_abi(&major, &minor) == 0 && major > 0) {
      if (major != 1) refuse("it has version " + std::to_string(major) + " of the standard ABI");
      return standard_abi;
    }
    if (is_one_of({"Open MPI v3", "Open MPI v4", "Open MPI v5", "Open MPI v10", "IBM Spectrum"})) {
      return open_mpi_abi;
    }
    if (is_one_of({"MPICH", "Intel(R) MPI", "MVAPICH", "MPI VERSION : CRAY MPICH"})) {
      return mpich_abi;
    }
    refuse("it is not Open MPI 4 or 5, and has neither MPICH's ABI nor the standard one");
  }

  template <class Function>
  bool find(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(library_, symbol));
    return function != nullptr;
  }

  template <class Function>
  void require(Function*& function, const char* symbol) const {
    if (!find(function, symbol)) refuse(std::string("it lacks ") + symbol);
  }

  /// 0 for a symbol that is missing.
  [[nodiscard]] std::uintptr_t handle(const char* symbol, std::uintptr_t mpich,
                                      std::uintptr_t standard) const {
    if (abi.family != Family::open_mpi) return abi.family == Family::mpich ? mpich : standard;
    // The loader moves an object that the executable names into the executable.
    const void* object = dlsym(RTLD_DEFAULT, symbol);
    return reinterpret_cast<std::uintptr_t>(object != nullptr ? object : dlsym(library_, symbol));
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw Error(ErrorCode::unavailable, "the MPI '" + name_ + "' is not supported: " + reason);
  }

 private:
  [[nodiscard]] bool is_one_of(std::initializer_list<std::string_view> beginnings) const {
    for (const std::string_view beginning : beginnings) {
      if (name_.starts_with(beginning)) return true;
    }
    return false;
  }

  void* library_;
  std::string name_;
};

template <class T>
T number(std::int64_t open_mpi, std::int64_t mpich, std::int64_t standard) {
  const std::int64_t value = abi.family == Family::open_mpi ? open_mpi
                             : abi.family == Family::mpich  ? mpich
                                                            : standard;
  if constexpr (std::is_pointer_v<T>) {
    return std::bit_cast<T>(value);
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

int MPI_Comm_c2f(MPI_Comm comm) {
  return comm_to_int != nullptr ? comm_to_int(comm) : static_cast<int>(comm.word);
}

MPI_Comm MPI_Comm_f2c(int comm) {
  return comm_from_int != nullptr ? comm_from_int(comm) : MPI_Comm{static_cast<unsigned>(comm)};
}

int MPI_Type_c2f(MPI_Datatype type) {
  return type_to_int != nullptr ? type_to_int(type) : static_cast<int>(type.word);
}

std::string bind_mpi(const void* function) {
  const Binder binder(function);
  abi = binder.choose_abi();
#define HANDLE(type, name, ...)          \
  (name) = {binder.handle(__VA_ARGS__)}; \
  if ((name).word == 0) binder.refuse("it lacks " #name);
#define OPTIONAL_TYPE(name, ...) (name) = {binder.handle(__VA_ARGS__)};
#define NUMBER(type, name, ...) (name) = number<type>(__VA_ARGS__);
#define FUNCTION(name, parameters) binder.require(PMPI_##name, "PMPI_" #name);
#include "support/any_mpi/abi.inc"
  binder.find(PMPI_Type_get_envelope_c, "PMPI_Type_get_envelope_c");
  binder.find(PMPI_Type_get_contents_c, "PMPI_Type_get_contents_c");
  if (abi.family != Family::mpich) {
    const bool is_standard = abi.family == Family::standard;
    binder.require(comm_to_int, is_standard ? "PMPI_Comm_toint" : "PMPI_Comm_c2f");
    binder.require(comm_from_int, is_standard ? "PMPI_Comm_fromint" : "PMPI_Comm_f2c");
    binder.require(type_to_int, is_standard ? "PMPI_Type_toint" : "PMPI_Type_c2f");
  }
  return binder.name();
}

}  // namespace stretto::any_mpi
