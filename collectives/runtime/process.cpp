#include "collectives/runtime/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>

#include "collectives/runtime/fabric.hpp"

namespace stretto::detail {
namespace {

struct Listing {
  std::mutex mutex;
  std::vector<std::weak_ptr<Fabric>> fabrics;
};

// Never destroyed, since communicators may be. A child starts a new one, as the lock may be held.
Listing* listing = new Listing;

bool ask_mpi(const char* question) {
  const auto function = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, question));
  int answer = 0;
  return function != nullptr && function(&answer) == 0 && answer != 0;
}

void leave_at_exit(int status, void* /*argument*/) {
  for (const auto& fabric : listed_fabrics()) {
    if (status != 0) fabric->close_timelines();
  }
  // A program that has yet to finalize its own MPI will do so in a later exit handler or static
  // destructor, and may communicate there first.
  if (status != 0 || (is_mpi_running() && !has_started_mpi)) return;
  for (const auto& fabric : listed_fabrics()) fabric->leave_at_exit();
}

}  // namespace

bool is_mpi_running() { return ask_mpi("MPI_Initialized") && !ask_mpi("MPI_Finalized"); }

Birthplace::Birthplace() : depth_(fork_depth.load()) {
  static const int error = pthread_atfork(nullptr, nullptr, [] {
    ++fork_depth;
    listing = new Listing;
  });
  if (error != 0) raise(ErrorCode::system, "pthread_atfork failed with error {}", error);
}

void list_fabric(const std::shared_ptr<Fabric>& fabric) {
  const std::scoped_lock lock(listing->mutex);
  std::erase_if(listing->fabrics, [](const auto& listed) { return listed.expired(); });
  // Exit handlers run in reverse, and this must precede those of MPI and UCX, which may be new.
  if (on_exit(leave_at_exit, nullptr) != 0) raise(ErrorCode::system, "on_exit failed");
  listing->fabrics.push_back(fabric);
}

std::vector<std::shared_ptr<Fabric>> listed_fabrics() {
  std::vector<std::shared_ptr<Fabric>> fabrics;
  const std::scoped_lock lock(listing->mutex);
  for (const auto& listed : listing->fabrics) {
    if (auto fabric = listed.lock()) fabrics.push_back(std::move(fabric));
  }
  return fabrics;
}

}  // namespace stretto::detail
