// Runs a collective on one host's device buffers as one kernel for each device.
//
// The ranks meet, each showing a note that describes its buffers. The lowest rank on each device
// then maps them all, and runs that device's slice. Only it launches, because processes take turns
// on a GPU. Several devices meet twice, so that none writes before all know that they can.
#pragma once

#include <exception>
#include <map>
#include <vector>

#include "collectives/devices/mappings.hpp"
#include "collectives/devices/site.hpp"
#include "collectives/runtime/checks.hpp"

namespace stretto::detail {

class Fusion {
 public:
  Fusion(int rank, int size);

  /// False if this rank's call cannot be fused. It then runs as on the host, and the others notice.
  bool begin(const Collective& collective, const Site& site, double factor);

  [[nodiscard]] const stretto_meeting& meeting() const { return meeting_; }
  /// For a rank that has nobody to meet.
  stretto_result meet_alone();
  /// Follows a meeting that was done.
  [[nodiscard]] bool needs_another_meeting() const { return !has_launched_; }
  /// Follows a meeting that failed. Throws if the GPU was the cause.
  void rethrow_error();

 private:
  struct Note {
    std::uint64_t process;
    std::uint64_t identity;  // of the device
    std::int64_t device;
    std::uint64_t generation;
    SharedBuffer input;
    SharedBuffer output;
  };

  struct OwnDevice {
    std::uint64_t identity;
    std::shared_ptr<void> stream;
  };

  stretto_result visit(const void* const* notes);
  /// False if the buffers are out of this rank's reach.
  bool map_buffers(const void* const* notes);
  char* reach(int rank, const Note& owner, const SharedBuffer& buffer);
  void launch();

  int rank_;
  int size_;
  std::uint64_t process_;
  Exports exports_;
  std::vector<Imports> imports_;  // by rank
  std::map<std::int64_t, OwnDevice> own_devices_;

  Note note_{};
  stretto_meeting meeting_{};
  FusedCall call_{};
  std::vector<std::uint64_t> devices_;  // in the order of their lowest ranks
  int slice_ = 0;                       // -1 if another rank leads this one's device
  bool has_launched_ = false;
  std::exception_ptr error_;
};

}  // namespace stretto::detail
