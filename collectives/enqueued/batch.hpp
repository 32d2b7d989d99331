// This thread's batch: the calls that it has made, on any DeviceCommunicators, but not yet
// enqueued.
#pragma once

#include "collectives/enqueued/enqueuer.hpp"

namespace stretto::detail::enqueued {

/// Enqueues the call, or keeps it if a batch is open.
void submit_to(const std::shared_ptr<Enqueuer>& enqueuer, Errand errand);

void begin_batch();
void end_batch();
/// Ends the innermost batch, and forgets the calls made since it began.
void drop_batch();

}  // namespace stretto::detail::enqueued
