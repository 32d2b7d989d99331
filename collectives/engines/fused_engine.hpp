// Runs a collective on one host's device buffers as one kernel for each device.
//
// The ranks meet, each showing a note that describes its buffers. The lowest rank on each device
// then maps them all, and runs that device's slice. Only it launches, because processes take turns
// on a GPU. Several devices meet twice, so that none writes before all know that they can.
#pragma once

#include <map>
#include <vector>

#include "collectives/devices/mappings.hpp"
#include "collectives/engines/team_engine.hpp"

namespace stretto::detail {

class FusedEngine final : public Engine {
 public:
  /// `team` is null for a lone rank.
  FusedEngine(TeamEngine* team, int rank, int size);

  /// Whether there is a kernel for such a call.
  static bool has_kernel(const Collective& collective, int size);

  /// If this rank's buffers do not suit, it declines without a meeting, and the others notice.
  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override {
    if (team_ != nullptr) team_->list_awaited(ranks);
  }
  void cancel() override;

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

  bool begin(const Work& work);
  stretto_result visit(const void* const* notes);
  /// False if the buffers are out of this rank's reach.
  bool map_buffers(const void* const* notes);
  char* reach(int rank, const Note& owner, const SharedBuffer& buffer);
  void launch();

  TeamEngine* team_;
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
  bool is_meeting_ = false;
};

}  // namespace stretto::detail
