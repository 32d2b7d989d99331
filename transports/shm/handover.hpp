#pragma once

#include <vector>

#include "stretto/transport.h"
#include "support/file_descriptor.hpp"
#include "transports/shm/layout.hpp"

namespace stretto::detail {

struct Handover {
  Layout layout;
  std::vector<FileDescriptor> files;
  std::vector<int> islands;
  /// By rank: whether it is a thread of this process.
  std::vector<bool> is_own_process;
};

/// Finds the ranks that can share memory, and gives each such island its anonymous, zeroed files.
///
/// The lowest rank makes them and passes them over a socket that has no path, only to processes
/// of the same user that show a secret from the bootstrap. So sharing is proved, not assumed; it
/// needs no ptrace rights or /dev/shm; and a killed job leaves nothing behind.
Handover hand_over_files(const stretto_roster& roster);

}  // namespace stretto::detail
