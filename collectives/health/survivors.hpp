#pragma once

#include "collectives/health/monitor.hpp"

namespace stretto::detail {

/// Collective over the ranks of a failed communicator that are left. Returns them in their old
/// order, each with the id that it passed as `new_id`. Throws if they go on without this rank.
std::vector<Member> agree_on_survivors(Monitor& monitor, Lock& lock, std::uint32_t new_id);

}  // namespace stretto::detail
