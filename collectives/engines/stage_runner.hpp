#pragma once

#include "collectives/engines/schedule_walker.hpp"
#include "collectives/engines/team_engine.hpp"
#include "collectives/schedules/levels.hpp"

namespace stretto::detail {

/// Runs stages one after another, on one level. A call goes to that level's team, and becomes a
/// schedule among the same ranks if there is none or it declines. It is called as an Engine is.
class StageRunner {
 public:
  struct Level {
    TeamEngine* team;  // may be null
    std::span<const int> ranks;
    LinkModel link;
  };

  explicit StageRunner(Messenger& messenger)
      : rank_(messenger.monitor().members().rank()), walker_(messenger) {}

  [[nodiscard]] bool is_running() const { return !stages_.empty(); }
  /// The piece starts at element `first` of each block.
  void begin(std::span<Stage> stages, const Level& level, std::size_t first, std::byte* scratch) {
    stages_ = stages;
    level_ = level;
    first_ = first;
    scratch_ = scratch;
  }
  stretto_result advance(const Work& whole);
  void list_awaited(std::vector<int>& ranks) const;
  void cancel();

 private:
  enum class State : std::uint8_t { between_stages, in_team, walking };

  void open(const Collective& whole, Stage& stage);
  void open_call(const Collective& whole, const Stage& stage);
  void walk_instead(const Collective& whole, Stage& stage);
  [[nodiscard]] std::byte* locate(const Collective& whole,
                                  const std::optional<Region>& region) const;

  int rank_;
  std::span<Stage> stages_;  // from the one under way
  Level level_{};
  std::size_t first_ = 0;
  std::byte* scratch_ = nullptr;
  State state_ = State::between_stages;
  Work work_;
  std::vector<stretto_block> input_blocks_;
  std::vector<stretto_block> output_blocks_;
  CallScratch own_scratch_;  // of a schedule that stands in for the team
  ScheduleWalker walker_;
};

}  // namespace stretto::detail
