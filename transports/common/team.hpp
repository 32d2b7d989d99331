// Collectives among ranks that share memory. Three engines carry the same patterns:
//   eager   a round for each small piece, through the team's own block
//   direct  an opening round gives addresses; members work in each other's buffers; a closing round
//   staged  a round for each cache-sized piece, through staging memory
#pragma once

#include <vector>

#include "stretto/transport.h"
#include "transports/common/direct.hpp"
#include "transports/common/eager.hpp"
#include "transports/common/pattern.hpp"
#include "transports/common/rounds.hpp"
#include "transports/common/staged.hpp"
#include "transports/common/team_memory.hpp"

namespace stretto::detail {

class Team {
 public:
  Team(const stretto_host& host, TeamMemory& memory, Control control, const stretto_roster& roster,
       std::vector<int> indices);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  stretto_result run(const stretto_collective* call, stretto_report* report);
  stretto_result meet(const stretto_collective* call, const stretto_meeting* meeting,
                      stretto_report* report);
  int awaits(int member) noexcept {
    return static_cast<int>(phase_ == Phase::meeting ? !rounds_.has_note(member)
                                                     : rounds_.awaits(member));
  }
  void abort() noexcept;

  [[nodiscard]] const stretto_host& host() const { return host_; }

 private:
  enum class Phase : std::uint8_t {
    idle,
    eager,
    reopening,
    opening,
    direct,
    staged,
    closing,
    meeting
  };

  /// What the first member tells the others when the team is opened.
  struct Founding {
    Address block;
    TeamSizes sizes;
  };

  /// The payload of an opening round.
  struct Opening {
    bool is_direct;  // as far as this member goes
    Address staging;
    Address input;
    Address output;
  };

  static Founding found(TeamMemory& memory, const stretto_roster& roster);
  Team(const stretto_host& host, TeamMemory& memory, Control control, int rank,
       std::vector<int> indices, const Founding& founding);

  /// Eager or opening, or idle for a call that is left to a schedule.
  [[nodiscard]] Phase first_phase(const Pattern& pattern) const;
  [[nodiscard]] bool falls_back_to_eager(const Pattern& pattern) const;
  stretto_result run_large(const Pattern& pattern, stretto_report& report);
  stretto_result open(const Pattern& pattern, bool may_be_direct);
  Phase choose_engine(const Pattern& pattern);
  stretto_result finish(const char* algorithm, stretto_report& report);

  std::byte* block_;
  Rounds rounds_;
  Phase phase_ = Phase::idle;
  EagerEngine eager_;
  std::vector<const void*> notes_;

  const stretto_host& host_;
  TeamMemory& memory_;
  Address staging_ = 0;
  std::atomic<bool> staging_is_safe_ = true;
  DirectEngine direct_;
  StagedEngine staged_;
};

}  // namespace stretto::detail
