#pragma once

#include <optional>
#include <span>
#include <string>

#include "collectives/engines/engine.hpp"
#include "collectives/health/call_history.hpp"
#include "collectives/network/link.hpp"

namespace stretto::detail {

/// Hands whole collectives to a transport's team.
class TeamEngine final : public Engine {
 public:
  /// Collective over the roster. `peers` gives each rank's number in the fabric.
  TeamEngine(Link& link, const stretto_roster& roster, std::span<const int> peers);
  /// For a team of only these ranks, which runs stages. Its errors speak of the communicator's
  /// ranks and calls.
  void serve_level(std::vector<int> ranks, const CallHistory& history) {
    ranks_ = std::move(ranks);
    history_ = &history;
  }
  ~TeamEngine() override { table_.team_close(team_); }

  [[nodiscard]] Link& link() const { return link_; }
  [[nodiscard]] void* team() const { return team_; }
  [[nodiscard]] bool can_meet() const { return table_.team_meet != nullptr; }

  /// Null if the team never takes such a call. Any thread may ask.
  [[nodiscard]] stretto_team_routine prepare(const Collective& collective) const;
  /// One try, with nothing in between. Unless it is done, pass the result to `interpret`.
  [[gnu::always_inline]] stretto_result run(stretto_team_routine routine,
                                            const Collective& collective) {
    return routine(team_, &collective, &report_);
  }
  [[nodiscard]] stretto_report& report() { return report_; }
  /// Turns a result of the team's, on the thread that got it, into one of an engine's.
  stretto_result interpret(stretto_result result, Work& work);
  stretto_result meet(Work& work, const stretto_meeting& meeting);

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override;
  /// Revokes the team. It may overlap `run`.
  void cancel() override { table_.team_abort(team_); }

  /// How this rank's calls differ from that one's, if the team can tell. Any thread may ask.
  [[nodiscard]] std::optional<std::string> find_mismatch_with(int rank) const;
  /// For a rank that has made all its calls. Returns a mismatch that only now comes to light.
  std::optional<std::string> leave();

 private:
  /// A _v form on GPU buffers. No rank knows the others' lengths, so they cannot agree on pieces.
  /// The team goes its usual way instead, and calls back for each access to a buffer.
  struct OnGpu : Collective {
    OnGpu(const Collective& plain, Devices its_devices, int its_rank);
    Devices devices;
    int rank;
  };

  [[nodiscard]] std::string describe(const stretto_report& report) const;
  [[nodiscard]] int rank_of(int member) const {
    return ranks_.empty() ? member : ranks_.at(member);
  }
  [[nodiscard]] stretto_signature call_of(const stretto_signature& signature) const;

  Link& link_;
  const stretto_transport& table_;
  void* team_ = nullptr;
  int rank_;
  int size_;
  std::vector<int> ranks_;  // by member, if it serves a level
  const CallHistory* history_ = nullptr;
  stretto_report report_{};
  stretto_team_routine routine_ = nullptr;  // of the work under way
};

}  // namespace stretto::detail
