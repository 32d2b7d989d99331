// Small facts about this process and its host.
#pragma once

#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <functional>
#include <string>

#include "support/bytes.hpp"
#include "support/raise.hpp"

namespace stretto::detail {

using Clock = std::chrono::steady_clock;

/// Up to this many ranks, one may send a word to all the others.
inline constexpr int small_job = 64;

inline timespec to_timespec(std::int64_t nanoseconds) {
  constexpr std::int64_t second = 1'000'000'000;
  return {nanoseconds / second, nanoseconds % second};
}

inline void cpu_relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// GCC would emit a prefetch for reading, unless told that every x86-64 takes this one.
inline void prefetch_to_write(const void* address) {
#ifdef __x86_64__
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_to_write(const void* address, std::size_t bytes) {
  for (std::size_t line = 0; line < bytes; line += cache_line)
    prefetch_to_write(offset_by(address, line));
}

inline std::size_t page_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

/// Zeroed. The caller unmaps them.
inline void* map_private_pages(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) raise_errno(fmt::format("mapping {} bytes", bytes));
  return memory;
}

inline std::uint64_t random_id() {
  std::uint64_t id = 0;
  checked(getrandom(&id, sizeof id, 0), "getrandom");
  return id;
}

/// The same for all processes under one running kernel, containers included.
inline std::uint64_t kernel_id() {
  static const std::uint64_t id = [] {
    std::string boot_id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
    return boot_id.empty() ? static_cast<std::uint64_t>(gethostid())
                           : std::hash<std::string>{}(boot_id);
  }();
  return id;
}

/// Tells this process from all others, its forks and those in other pid namespaces included.
inline std::uint64_t process_id() {
  static const std::uint64_t image = random_id();
  return image + static_cast<std::uint64_t>(getpid());
}

}  // namespace stretto::detail
