#include "bindings/mpi/memory.hpp"

#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

#include "bindings/mpi/errors.hpp"

namespace stretto::preload {

void look_for_gpu_runtime() {
  static std::atomic<unsigned long long> libraries_seen = 0;
  unsigned long long libraries = libraries_seen;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* count) {
        *static_cast<unsigned long long*>(count) = library->dlpi_adds;
        const std::string_view file = library->dlpi_name;
        for (const char* runtime : {"/libcuda.so", "/libamdhip64.so"}) {
          if (file.find(runtime) != std::string_view::npos) has_gpu_runtime = true;
        }
        return static_cast<int>(library->dlpi_adds == libraries_seen);
      },
      &libraries);
  libraries_seen = libraries;
}

// The kernel reads the set of signals before it finds that -1 is no way to apply it.
bool can_processor_read(const void* address) {
  constexpr std::uintptr_t set_bytes = 8;
  const int old_errno = errno;
  syscall(SYS_rt_sigprocmask, -1, reinterpret_cast<std::uintptr_t>(address) & -set_bytes, nullptr,
          set_bytes);
  return std::exchange(errno, old_errno) != EFAULT;
}

void copy_with_gpu(void* to, const void* from, std::size_t bytes) {
  check(stretto_copy(gpu_copier, from, to, bytes, STRETTO_U8, nullptr));
}

}  // namespace stretto::preload
