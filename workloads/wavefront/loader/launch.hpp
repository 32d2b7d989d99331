#pragma once

#include <string>
#include <vector>

#include "workloads/wavefront/model/dispatch.hpp"

namespace wavefront {

struct Argument {
  enum class Kind : u8 { buffer, local, integer, floating, bytes };

  Kind kind;
  /// A value, or the start of a buffer.
  Bytes content = {};
  /// Of a buffer, whose rest is zeros, or of local memory.
  u64 size = 0;
};

struct Launch {
  Bytes code_object;
  std::string kernel;
  /// In work-items.
  Extent grid = {1, 1, 1};
  Extent block = {1, 1, 1};
  u32 dimensions = 1;
  /// After a HIP kernel's own, a local argument sizes its `extern __shared__` array.
  std::vector<Argument> arguments = {};
};

struct LoadedLaunch {
  Dispatch dispatch = {};
  /// The arguments' buffers are its regions from `first_buffer` on.
  Memory memory;
};

/// Does a driver's work: checks the launch, and puts its code, packet and arguments in memory.
LoadedLaunch load(Launch launch, const Config& config);

}  // namespace wavefront
