#pragma once

#include <memory>

#include "stretto/communicator.hpp"

namespace stretto::detail {

/// Checks that the ranks agree, finds or opens a fabric that joins them, and makes a group on it.
/// It fails on all ranks or on none.
std::shared_ptr<Group> start_group(const Bootstrap& bootstrap, const Options& options);

}  // namespace stretto::detail
