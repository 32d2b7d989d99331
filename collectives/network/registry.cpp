#include "collectives/network/registry.hpp"

#include <pthread.h>

#include <cstdlib>

#include "collectives/network/fabric.hpp"
#include "support/per_thread.hpp"

namespace stretto::detail {
namespace {

struct Listing {
  ShortLock mutex;
  std::vector<std::weak_ptr<Fabric>> fabrics;
};

// Never destroyed, since communicators may be. A child starts a new one, as the lock may be held.
Listing* listing = new Listing;

struct UsedFabrics {
  std::vector<std::weak_ptr<Fabric>> all;
  /// The last one noted. Its entry in `all` does not keep its address from being reused.
  std::pair<const Fabric*, std::uint64_t> recent;
};

UsedFabrics& used_fabrics() { return per_thread<UsedFabrics, UsedFabrics>(); }

void close_at_exit(int status, void* /*argument*/) {
  if (CriticalSection::is_entered()) {
    is_a_rank_missing = true;  // peers will take this rank for dead
    return;
  }
  // A program that has yet to finalize its own MPI will do so in a later exit handler or static
  // destructor, and may communicate there first.
  if (status == 0 && is_mpi_running() && !has_started_mpi) return;
  for (const auto& fabric : listed_fabrics()) fabric->close_at_exit(status == 0);
}

}  // namespace

void list_fabric(const std::shared_ptr<Fabric>& fabric) {
  static const int error = pthread_atfork(nullptr, nullptr, [] { listing = new Listing; });
  if (error != 0) raise(ErrorCode::system, "pthread_atfork failed with error {}", error);
  const Lock lock(listing->mutex);
  std::erase_if(listing->fabrics, [](const auto& listed) { return listed.expired(); });
  // Exit handlers run in reverse, and this must precede those of a transport, which may be new.
  if (on_exit(close_at_exit, nullptr) != 0) raise(ErrorCode::system, "on_exit failed");
  listing->fabrics.push_back(fabric);
}

std::vector<std::shared_ptr<Fabric>> listed_fabrics() {
  std::vector<std::shared_ptr<Fabric>> fabrics;
  const Lock lock(listing->mutex);
  fabrics.reserve(listing->fabrics.size());
  for (const auto& listed : listing->fabrics) {
    if (auto fabric = listed.lock()) fabrics.push_back(std::move(fabric));
  }
  return fabrics;
}

void note_used_by_this_thread(Fabric& fabric) {
  UsedFabrics& used = used_fabrics();
  const std::pair<const Fabric*, std::uint64_t> key{&fabric, fabric.identity().id};
  if (used.recent == key) return;
  const std::weak_ptr<Fabric> self = fabric.weak_from_this();
  const auto is_self = [&](const auto& known) {
    return !known.owner_before(self) && !self.owner_before(known);
  };
  if (std::ranges::none_of(used.all, is_self)) {
    std::erase_if(used.all, [](const auto& known) { return known.expired(); });
    used.all.push_back(self);
  }
  used.recent = key;
}

const std::vector<std::weak_ptr<Fabric>>& fabrics_of_this_thread() { return used_fabrics().all; }

}  // namespace stretto::detail
