#pragma once

#include <array>
#include <string_view>

#include "stretto/mpi.hpp"
#include "support/raise.hpp"

namespace stretto::detail {

/// A program's own MPI takes the place of ours, and one of another family has other handles.
inline void check_mpi_family() {
  // Larger than any family's MPI_MAX_LIBRARY_VERSION_STRING.
  std::array<char, 16384> text{};
  int length = 0;
  check_mpi(PMPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  std::string_view version(text.data());
  version = version.substr(0, version.find_first_of(",\n"));
#ifdef OPEN_MPI
  constexpr bool was_built_with_open_mpi = true;
#else
  constexpr bool was_built_with_open_mpi = false;
#endif
  const bool is_open_mpi = version.find("Open MPI") != std::string_view::npos ||
                           version.find("Spectrum") != std::string_view::npos;
  if (is_open_mpi != was_built_with_open_mpi) {
    raise(ErrorCode::unavailable,
          "the program uses '{}', but Stretto was built with {}; rebuild Stretto, or use adopt()",
          version, was_built_with_open_mpi ? "Open MPI" : "another MPI");
  }
}

}  // namespace stretto::detail
