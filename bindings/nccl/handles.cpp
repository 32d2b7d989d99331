#include "bindings/nccl/handles.hpp"

#include <mutex>

#include "bindings/nccl/errors.hpp"

struct ncclComm {
  std::uint64_t format = stretto::nccl::Invitation::current_format;
  ncclComm* older = nullptr;  // keeps all in reach, for leak checkers
  std::mutex mutex;
  std::shared_ptr<stretto::nccl::Rank> rank;
};

namespace stretto::nccl {

ncclComm_t new_handle(std::shared_ptr<Rank> rank) {
  static std::atomic<ncclComm*> newest = nullptr;
  auto* handle = new ncclComm;
  handle->rank = std::move(rank);
  handle->older = newest.exchange(handle);
  return handle;
}

std::shared_ptr<Rank> rank_of(ncclComm_t handle) {
  if (required(handle, "the communicator").format != Invitation::current_format)
    reject("the communicator is not Stretto's");
  const std::scoped_lock lock(handle->mutex);
  if (handle->rank == nullptr) reject("the communicator has been destroyed or aborted");
  return handle->rank;
}

std::shared_ptr<Rank> ready_rank_of(ncclComm_t handle) {
  std::shared_ptr<Rank> rank = rank_of(handle);
  rank->start_up().await();
  return rank;
}

void close_handle(ncclComm_t handle) {
  std::shared_ptr<Rank> rank;  // ends after the lock, since that waits for its calls
  const std::scoped_lock lock(handle->mutex);
  rank.swap(handle->rank);
}

}  // namespace stretto::nccl
