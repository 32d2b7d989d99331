// The three ways to a communicator. Each is collective, and fails on all ranks or on none.
#pragma once

#include <memory>

#include "stretto/communicator.hpp"

namespace stretto::detail {

/// Checks that the ranks agree, finds or opens a fabric that joins them, and makes a group on it.
std::shared_ptr<Group> start_group(const Bootstrap& bootstrap, const Options& options);
/// Null for a negative color.
std::shared_ptr<Group> split_group(Group& parent, int color, int key);
std::shared_ptr<Group> shrink_group(Group& parent);

}  // namespace stretto::detail
