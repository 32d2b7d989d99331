#pragma once

#include "collectives/communicator/lifecycle.hpp"
#include "collectives/messages/messenger.hpp"

namespace stretto::detail {

/// Describes the message that a receive would take. Without `waits`, nothing if there is none yet.
std::optional<Status> probe(Messenger& messenger, Lifecycle& lifecycle, const Call& call,
                            bool waits);

}  // namespace stretto::detail
