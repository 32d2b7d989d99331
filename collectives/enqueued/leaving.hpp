// The end of a DeviceCommunicator, which needs no peer, though peers may still map its window.
#pragma once

#include "collectives/communicator/group.hpp"
#include "stretto/communicator.hpp"

namespace stretto::detail::enqueued {

/// Tells the other ranks that this one will not come again, and maps nothing of theirs.
void take_leave(Group& group);

/// Keeps the window until all the other ranks have left or died. It waits a little for that.
void free_once_unmapped(std::shared_ptr<void> window, std::shared_ptr<Communicator> comm,
                        Group& group);
/// Those that were kept, and whose ranks have left since.
void free_unmapped_windows();

}  // namespace stretto::detail::enqueued
