#pragma once

#include <cstddef>
#include <memory>

namespace morton::cpu {

/// Uninitialised, and on huge pages if it is large.
std::shared_ptr<void> allocate(std::size_t bytes);

/// While one exists, freed pages serve later arrays, which spares the kernel from clearing new
/// ones. They all go back before more are asked for, so the peak is no higher.
class Recycling {
 public:
  Recycling();
  Recycling(const Recycling&) = delete;
  Recycling& operator=(const Recycling&) = delete;
  ~Recycling();
};

}  // namespace morton::cpu
