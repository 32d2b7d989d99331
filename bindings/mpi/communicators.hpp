// The Stretto communicator behind each MPI communicator. It is made at the first collective, kept
// in an attribute, and freed with it.
#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "bindings/mpi/summary.hpp"

namespace stretto::preload {

/// Counts and offsets for a _v form, kept so that a repeated call allocates nothing.
struct BlockLists {
  std::vector<std::size_t> counts;
  std::vector<std::size_t> offsets;
};

/// MPI lets one thread at a time make collective calls on a communicator.
struct Adopted {
  stretto_comm* comm = nullptr;  // null if the host MPI keeps this communicator's calls
  int rank = 0;
  int size = 0;
  Tally served = {};
  BlockLists input = {};
  BlockLists output = {};
};

/// Follows MPI_Init, and returns an MPI error code.
int start() noexcept;

/// MPI_Comm_free. The program's own attribute callbacks may still make collective calls.
int free_communicator(MPI_Comm* comm);

/// A private communicator of this process alone.
MPI_Comm private_self();

/// Grows whenever a communicator is freed, since MPI reuses handles.
inline std::atomic<std::uint64_t> generation = 1;

struct Recent {
  MPI_Comm handle;
  std::uint64_t generation;
  Adopted* adopted;
};

/// A handle is a pointer or an int.
template <unsigned Bits, class Handle>
std::size_t hash_handle(Handle handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (std::uint64_t)handle * 0x9e3779b97f4a7c15U >> (64 - Bits);
}

Adopted* look_up(MPI_Comm comm, Recent& recent);

/// Null if calls on `comm` go to the host MPI. The first call on a communicator is collective.
inline Adopted* find(MPI_Comm comm) {
  // Reading an attribute takes longer than a whole call may.
  constexpr unsigned bits = 3;
  [[gnu::tls_model("initial-exec")]] thread_local std::array<Recent, 1U << bits> recents{};
  Recent& recent = recents[hash_handle<bits>(comm)];
  const bool is_current =
      recent.handle == comm && recent.generation == generation.load(std::memory_order_acquire);
  return is_current ? recent.adopted : look_up(comm, recent);
}

}  // namespace stretto::preload
