// The one place that decides what runs a collective. It uses only what all ranks share, but for
// engines that peers cannot tell from their absence.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "collectives/engines/team_engine.hpp"
#include "collectives/messages/messenger.hpp"
#include "collectives/schedules/selection.hpp"
#include "collectives/setup/settings.hpp"

namespace stretto::detail {

/// Runs `open` with a roster of only these ranks, which all do the same. Its failure fails the
/// communicator.
using AmongRanks = std::function<void(std::span<const int> ranks,
                                      const std::function<void(const stretto_roster&)>& open)>;

class Selector final : public Planner {
 public:
  /// The members are known.
  Selector(Messenger& messenger, const Settings& settings);

  [[nodiscard]] const Placement& placement() const { return placement_; }
  /// For example "shm", or "shm+ucx" across hosts.
  [[nodiscard]] const std::string& transport() const { return transport_; }
  /// Null if there is none.
  [[nodiscard]] TeamEngine* team() const { return team_.get(); }
  /// How this rank's calls differ from that one's, if a team can tell. Any thread may ask.
  [[nodiscard]] std::optional<std::string> find_mismatch_with(int rank) const;

  /// What holds once the communicator has been created. Until then schedules run everything.
  struct Choices {
    std::unique_ptr<TeamEngine> team;
    std::unique_ptr<Engine> levels;
    Preferences preferences;
  };
  [[nodiscard]] bool wants_team() const;
  /// Whether there are two levels, and a transport has a team for one.
  [[nodiscard]] bool wants_levels() const;
  /// Collective over the roster if it wants a team, and over each host if it has two levels.
  [[nodiscard]] Choices make_choices(const stretto_roster& roster, const AmongRanks& among) const;
  void adopt(Choices choices) noexcept;

  /// Sets the algorithm that the call prefers. Returns the team's routine if the call can go
  /// straight to that whenever its buffers are in host memory.
  stretto_team_routine plan(Collective& collective, bool is_plain) const;

  // For the thread that is running the communicator's collectives.
  Route route_for(const Work& work) override;
  const Schedule& schedule_for(const Shape& shape, const char* preferred) override;
  /// Without `revokes_team`, peers may still finish their last call on it.
  void cancel_engines(bool revokes_team);

 private:
  struct CachedSchedule {
    Shape shape;
    const char* preferred;
    Schedule schedule;
  };

  [[nodiscard]] bool allows_teams() const {
    return settings_.algorithm == "auto" || settings_.names_team_algorithm;
  }
  [[nodiscard]] std::unique_ptr<Engine> open_levels(const AmongRanks& among) const;
  [[nodiscard]] bool may_fuse(const Work& work) const;
  /// Engines are made when they are first needed, so that an idle communicator is small.
  template <class Made, class... Args>
  static Engine& provide(std::unique_ptr<Engine>& engine, Args&&... args) {
    if (engine == nullptr) engine = std::make_unique<Made>(std::forward<Args>(args)...);
    return *engine;
  }

  Messenger& messenger_;
  const Membership& members_;
  const Settings& settings_;
  Placement placement_;
  Link& link_;  // the slowest that the communicator uses
  std::string transport_;
  Preferences preferences_;
  std::list<CachedSchedule> schedules_;  // the most recently used first

  std::unique_ptr<TeamEngine> team_;
  bool is_team_on_card_ = false;
  std::unique_ptr<Engine> levels_;
  std::unique_ptr<Engine> schedule_;
  std::unique_ptr<Engine> card_;
  std::unique_ptr<Engine> fused_;
  std::unique_ptr<Engine> pieces_;
  std::unique_ptr<Engine> weights_;
  std::unique_ptr<Engine> streams_;
};

}  // namespace stretto::detail
