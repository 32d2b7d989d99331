#pragma once

#include <vector>

#include "stretto/transport.h"
#include "support/file_descriptor.hpp"

namespace stretto::detail {

struct Handover {
  FileDescriptor file;
  std::vector<int> islands;
  /// By rank: whether it is a thread of this process.
  std::vector<bool> is_own_process;
};

/// Finds the ranks that can share memory and gives each such island one empty anonymous file.
///
/// The lowest rank makes the file and passes it over a socket that has no path, only to processes
/// of the same user that show a secret from the bootstrap. So sharing is proved, not assumed; it
/// needs no ptrace rights or /dev/shm; and a killed job leaves nothing behind.
Handover hand_over_file(const stretto_roster& roster);

}  // namespace stretto::detail
