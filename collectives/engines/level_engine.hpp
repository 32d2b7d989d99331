// Runs a collective whose ranks are on several hosts, some of which hold more than one. The team of
// each host does the work within it, and only a few of its ranks use the network.
//
// Two pieces are under way at a time: while one crosses the network, the team takes the one before
// it down, and brings the next up.
#pragma once

#include <list>
#include <memory>

#include "collectives/engines/stage_runner.hpp"

namespace stretto::detail {

/// Whether its teams may be given stages. A table of version 1, which has no size, was promised
/// signatures of whole calls.
inline bool runs_stages(const Link& link) {
  return link.table().team_open != nullptr && link.table().size != 0;
}

class LevelEngine final : public Engine {
 public:
  /// Either may be null.
  struct Teams {
    std::unique_ptr<TeamEngine> on_host;
    /// The network's own. Only the first rank of each host is a member.
    std::unique_ptr<TeamEngine> between_hosts;
  };

  /// `placement` must outlive it.
  LevelEngine(Messenger& messenger, const Placement& placement, Order order, Teams teams);

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override;
  void cancel() override;

  /// How this rank's calls differ from that one's, if a team can tell. Any thread may ask.
  [[nodiscard]] std::optional<std::string> find_mismatch_with(int rank) const;

 private:
  struct CachedPlan {
    Shape shape;
    bool may_offload;
    std::optional<LevelPlan> plan;
  };

  /// Null if the call is left to a schedule.
  LevelPlan* plan_for(const Collective& call);
  /// Each is STRETTO_DONE if a piece has got through its stages there.
  stretto_result advance_on_host(const Work& work);
  stretto_result advance_across(const Work& work);
  void begin(StageRunner& runner, std::vector<Stage> PieceStages::* stages,
             const StageRunner::Level& level, std::size_t piece);

  const Fabric& fabric_;
  const Placement& placement_;
  int rank_;
  Order order_;
  Teams teams_;
  std::list<CachedPlan> plans_;  // the most recently used first

  LevelPlan* plan_ = nullptr;  // null between calls
  CallScratch scratch_;
  std::array<std::byte*, 2> scratch_of_piece_{};  // the even ones and the odd ones
  // How many pieces have gone each way.
  std::size_t up_ = 0;
  std::size_t across_ = 0;
  std::size_t down_ = 0;
  StageRunner host_runner_;
  StageRunner rail_runner_;
};

}  // namespace stretto::detail
