#include "collectives/enqueued/panels.hpp"

#include <sys/shm.h>
#include <sys/stat.h>

#include <array>
#include <atomic>

#include "support/system.hpp"

namespace stretto::detail::enqueued {

struct Panels::Memory {
  /// A System V segment, because a number is all that another process needs to reach one. Null if
  /// that fails.
  static std::shared_ptr<Memory> attach(int segment) {
    shmid_ds status{};
    if (shmctl(segment, IPC_STAT, &status) != 0 || status.shm_segsz != sizeof(Memory)) return {};
    void* address = shmat(segment, nullptr, 0);
    if (reinterpret_cast<std::intptr_t>(address) == -1) return {};
    return {static_cast<Memory*>(address), shmdt};
  }

  std::array<Panel, most_pairs> panels;
  std::uint64_t token;  // in another IPC namespace, the same number names another segment
};

std::optional<Panels> Panels::share(Communicator& comm) {
  struct Key {
    std::int64_t segment;
    std::uint64_t token;
  };
  std::array<Key, 1> key{{{-1, random_id()}}};
  std::shared_ptr<Memory> memory;
  if (comm.rank() == 0) {
    const int segment = shmget(IPC_PRIVATE, sizeof(Memory), S_IRUSR | S_IWUSR);
    memory = Memory::attach(segment);
    // It now goes with its last user, however that ends. Until then Linux lets others attach it.
    if (shmctl(segment, IPC_RMID, nullptr) == 0 && memory != nullptr) {
      memory->token = key[0].token;
      key[0].segment = segment;
    }
  }
  comm.bcast(key, 0);
  if (comm.rank() != 0) memory = Memory::attach(static_cast<int>(key[0].segment));
  std::array is_shared{memory != nullptr && memory->token == key[0].token};
  comm.all_reduce(is_shared, logical_and);
  if (!is_shared[0]) return std::nullopt;
  return Panels(std::move(memory), comm.rank(), comm.size());
}

Panel& Panels::of(int rank) const { return memory_->panels[rank]; }

std::uint32_t Panels::taken_by(int peer) const { return std::atomic_ref(of(peer).taken[rank_]); }

std::optional<int> Panels::holding_up_stream() const {
  Panel& own = of(rank_);
  for (int peer = 0; peer < size_; ++peer) {
    const bool has_piece =
        !own.awaits_piece[peer] ||
        has_reached(std::atomic_ref(of(peer).given[rank_]), std::atomic_ref(own.taken[peer]) + 1);
    if (!has_piece || !has_reached(taken_by(peer), own.owed[peer])) return peer;
  }
  return std::nullopt;
}

std::optional<int> Panels::yet_to_take() const {
  for (int peer = 0; peer < size_; ++peer) {
    if (!has_reached(taken_by(peer), std::atomic_ref(of(rank_).given[peer]))) return peer;
  }
  return std::nullopt;
}

}  // namespace stretto::detail::enqueued
