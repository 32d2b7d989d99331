// Runs a collective on one host's GPU buffers, which never leave the devices.
//
// The ranks meet, each showing a note that describes its buffers. The lowest rank on each device,
// its *leader*, then maps them all, and runs that device's share. Only it launches, because
// processes take turns on a GPU. That is all in the usual case. Otherwise more meetings follow:
//   - In a _v form, the ranks first tell each other their blocks.
//   - A rank whose buffers some leader cannot use shows a relay in their place. The call then goes
//     piece by piece, with a meeting for each.
//   - Several leaders all map before any writes, so that the call can still be declined.
#pragma once

#include <vector>

#include "collectives/devices/relay.hpp"
#include "collectives/engines/fused_piece.hpp"
#include "collectives/engines/team_engine.hpp"

namespace stretto::detail {

class FusedEngine final : public Engine {
 public:
  /// `team` is null for a lone rank.
  FusedEngine(Planner& planner, TeamEngine* team, int rank, int size);

  /// Whether there is a kernel for such a call.
  static bool has_kernel(const Collective& collective, int size);

  /// If this rank's buffers do not suit, it declines without a meeting, and the others notice.
  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override {
    if (team_ != nullptr) team_->list_awaited(ranks);
  }
  void cancel() override;

 private:
  /// What comes next. A visit moves it on, and `advance` acts on that once the meeting is over.
  enum class Step : std::uint8_t { begin, introduce, prepare, compare_blocks, map, launch, drain };

  struct Note {
    BufferOwner owner;         // its device is on_host if the rank has nothing to give or take
    std::uint64_t identity;    // of the device
    std::uint64_t slot_bytes;  // not 0 if the buffers are a relay
    Weight weight;
    bool may_unmap;
    SharedBuffer input;
    SharedBuffer output;
  };

  static const Note& note_at(const void* const* notes, int rank) {
    return *static_cast<const Note*>(notes[rank]);
  }
  [[nodiscard]] int device() const { return static_cast<int>(note_.owner.device); }

  bool begin(const Work& work);
  stretto_result visit(const void* const* notes);
  void find_leaders(const void* const* notes);
  /// Whether every leader can use these buffers as the note describes them.
  [[nodiscard]] bool is_at_hand(const Note& note) const;
  /// Makes this rank's note one that is.
  void prepare();
  [[nodiscard]] bool is_worth_mapping() const;
  void show_relay();
  [[nodiscard]] ReachedBuffers relay_buffers() const;
  void cut_into_pieces(const void* const* notes);
  /// False if some buffer is out of this rank's reach.
  bool map_buffers(const void* const* notes);
  /// Ends a piece, and begins the next if there is one.
  stretto_result drain();
  void end();

  Planner& planner_;
  TeamEngine* team_;
  int rank_;
  int size_;
  std::vector<std::uint64_t> identities_;  // by device, or 0
  stretto_meeting meeting_{};

  // Of the call under way.
  const Work* work_ = nullptr;
  Step step_ = Step::begin;
  Note note_{};
  BlockTable blocks_;
  Subwork question_;
  struct Leader {
    std::uint64_t process;
    std::uint64_t identity;
    bool may_unmap;
  };
  std::vector<Leader> leaders_;
  int share_ = -1;  // this rank's place among them, if it is one
  std::optional<Relay> relay_;
  Mappings mappings_;
  std::vector<ReachedBuffers> reached_;  // by rank
  Pieces pieces_;
  std::size_t index_ = 0;
};

}  // namespace stretto::detail
