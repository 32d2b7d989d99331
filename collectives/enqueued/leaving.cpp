#include "collectives/enqueued/leaving.hpp"

#include <list>
#include <mutex>
#include <thread>

namespace stretto::detail::enqueued {
namespace {

struct KeptWindow {
  std::shared_ptr<void> memory;
  std::shared_ptr<Communicator> comm;  // so that its group hears the notices
  Group* group;
  Birthplace birthplace = {};

  [[nodiscard]] bool is_unmapped() const {
    if (!birthplace.is_here()) return false;
    const Lock lock = group->fabric().lock();
    group->fabric().take_in_notices();
    return std::ranges::all_of(group->members().ranks(), [&](int rank) {
      return rank == group->members().rank() || group->monitor().is_gone(rank, Clock::now());
    });
  }
};

struct KeptWindows {
  std::mutex mutex;
  std::list<KeptWindow> all;
};

KeptWindows& kept_windows() {
  static auto* kept = new KeptWindows;  // the runtime may be gone before static objects are
  return *kept;
}

}  // namespace

void take_leave(Group& group) {
  const Membership& members = group.members();
  // In a large job, connecting to ranks that may have gone costs more than a timeout's name does.
  if (members.size() > small_job) return;
  const Lock lock = group.fabric().lock();
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank != members.rank()) group.monitor().notify(rank, Notice::departure);
  }
  group.fabric().settle();
}

void free_once_unmapped(std::shared_ptr<void> window, std::shared_ptr<Communicator> comm,
                        Group& group) {
  using namespace std::chrono_literals;
  KeptWindow kept{std::move(window), std::move(comm), &group};
  for (const Clock::time_point end = Clock::now() + 250ms;
       !kept.is_unmapped() && Clock::now() < end;)
    std::this_thread::sleep_for(1ms);
  {
    const std::scoped_lock lock(kept_windows().mutex);
    kept_windows().all.push_back(std::move(kept));
  }
  free_unmapped_windows();
}

void free_unmapped_windows() {
  std::list<KeptWindow> unmapped;  // freeing waits for the device, so it is done without the lock
  const std::scoped_lock lock(kept_windows().mutex);
  std::list<KeptWindow>& all = kept_windows().all;
  for (auto next = all.begin(); next != all.end();) {
    if (const auto window = next++; window->is_unmapped())
      unmapped.splice(unmapped.end(), all, window);
  }
}

}  // namespace stretto::detail::enqueued
