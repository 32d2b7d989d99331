// The three ways to a communicator. Each is collective, and fails on all ranks or on none.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "stretto/communicator.hpp"
#include "stretto/transport.h"

namespace stretto::detail {

/// Checks that the ranks agree, finds or opens a fabric that joins them, and makes a group on it.
std::shared_ptr<Group> start_group(const Bootstrap& bootstrap, const Options& options);
/// Null for a negative color.
std::shared_ptr<Group> split_group(Group& parent, int color, int key);
std::shared_ptr<Group> shrink_group(Group& parent);

/// A step of any of them, for only these ranks of the group. `open` gets a roster of theirs, with
/// the settings of `everyone`. If it throws, the group fails.
void open_among(Group& group, std::span<const int> ranks, const stretto_roster& everyone,
                const std::function<void(const stretto_roster&)>& open);

}  // namespace stretto::detail
