// A watchdog thread may end a communicator while another thread is in a call on it, or about to
// make one. So a call holds its rank, and a handle is never freed: it only becomes empty.
#pragma once

#include <memory>

#include "bindings/nccl/rank.hpp"

namespace stretto::nccl {

ncclComm_t new_handle(std::shared_ptr<Rank> rank);
std::shared_ptr<Rank> rank_of(ncclComm_t handle);
/// After its start-up, which this waits for.
std::shared_ptr<Rank> ready_rank_of(ncclComm_t handle);
void close_handle(ncclComm_t handle);

}  // namespace stretto::nccl
