// The Stretto communicator behind each MPI communicator. It is derived from the parent's when the
// program makes one, kept in an attribute, and freed with it.
#pragma once

#include <mpi.h>
#include <stretto/stretto.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <functional>
#include <memory>
#include <string>

#include "bindings/mpi/channel.hpp"
#include "bindings/mpi/ledger.hpp"
#include "bindings/mpi/summary.hpp"

namespace stretto::preload {

struct Transfer;

/// MPI lets one thread at a time start collectives on a communicator. Requests share it, since
/// they may outlive the handle.
struct Communicator : std::enable_shared_from_this<Communicator> {
  /// Whose error handler is called: the world's, once this one has been freed.
  std::atomic<MPI_Comm> handle;
  Channel channel;
  /// `served` if the channel is open.
  Fate fate = Fate::not_set_up;
  /// A bit for each blocking kind that is served and need not be counted.
  std::uint32_t quick_kinds = 0;
  /// This rank's part in a call that it refused as the root, and that the others have made.
  std::shared_ptr<Transfer> owed;
  std::uint32_t calls = 0;
  Ledger ledger;

  /// How many copies of this communicator the program holds, once it has made one.
  std::shared_ptr<std::atomic<int>> copies;
  /// If this is a copy: the `copies` of its original.
  std::shared_ptr<std::atomic<int>> copy_of;
  std::uint64_t children_made = 0;

  ~Communicator();

  /// Opens the channel of a communicator that was not derived. Collective.
  void set_up();

  [[nodiscard]] int rank_in_world(int rank) const;

  /// Precedes each served call, and now and then does what needs no doing every time. A rank that
  /// always comes last never waits, and so would never advance the host MPI without this.
  void keep_house() {
    constexpr unsigned most_calls_between = 64;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const std::int64_t tick = now.tv_sec + (now.tv_nsec << 32);
    if (tick != last_tick_.load(std::memory_order_acquire) || ++calls % most_calls_between == 0)
      do_chores(tick);
  }

 private:
  static void do_chores(std::int64_t tick) noexcept;

  static inline std::atomic<std::int64_t> last_tick_ = 0;
};

/// Sets up the world, and returns the name of its transport. Collective.
std::string start_communicators();
void finish_communicators();

/// Calls `visit` for the communicator whose ledger has this id, if this rank still has its channel.
/// It is told whether the program has freed that, and may call neither MPI nor Stretto.
void visit_communicator(std::uint64_t id, const std::function<void(Communicator&, bool)>& visit);

/// Grows whenever a communicator is freed, since MPI reuses handles.
inline std::atomic<std::uint64_t> generation = 1;

struct Recent {
  std::uintptr_t handle;
  std::uint64_t generation;
  Communicator* comm;
};

Communicator* look_up(MPI_Comm handle, Recent& recent) noexcept;

template <unsigned Bits>
std::size_t hash_handle(std::uintptr_t handle) {
  return handle * 0x9e3779b97f4a7c15U >> (64 - Bits);
}

/// Null unless the library is serving and the handle is a communicator's.
inline Communicator* find(MPI_Comm handle) noexcept {
  // Reading an attribute takes longer than a whole call may.
  constexpr unsigned bits = 3;
  [[gnu::tls_model("initial-exec")]] thread_local std::array<Recent, 1U << bits> recents{};
  Recent& recent = recents[hash_handle<bits>(handle.value())];
  const bool is_current = recent.handle == handle.value() &&
                          recent.generation == generation.load(std::memory_order_acquire);
  return is_current ? recent.comm : look_up(handle, recent);
}

}  // namespace stretto::preload
