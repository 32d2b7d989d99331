// Collectives among ranks that share memory. Four algorithms carry the same patterns:
//   eager   Givers copy their data out without asking, and takers copy it in. A few bytes go
//           through the slots or along a large team's tree, a pair's exchange through traded
//           buffers, and the rest through the ring.
//   direct  An opening round gives addresses. Members then work in each other's buffers.
//   staged  A round for each cache-sized piece. Members share the arithmetic of a reduction.
//   tree    A large team's long reductions and broadcasts flow from member to member.
#pragma once

#include <memory>
#include <vector>

#include "stretto/transport.h"
#include "transports/shared/team/direct.hpp"
#include "transports/shared/team/eager_ring.hpp"
#include "transports/shared/team/eager_tree.hpp"
#include "transports/shared/team/pair_exchange.hpp"
#include "transports/shared/team/piped_tree.hpp"
#include "transports/shared/team/staged.hpp"

namespace stretto::detail {

class Team {
 public:
  Team(const stretto_host& host, BlockPool& blocks, WorkspacePool& workspaces, Control control,
       const stretto_roster& roster, const std::vector<int>& indices);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Sets every entry for teams but `team_open`.
  static void fill_table(stretto_transport& table);

  [[nodiscard]] const stretto_host& host() const { return host_; }

 private:
  enum class Phase : std::uint8_t {
    idle,
    eager,
    opening,
    reopening,
    direct,
    piped,
    staged,
    closing,
    meeting
  };

  /// What the members have agreed on when the team is opened.
  struct Founding {
    std::unique_ptr<const MemberTree> tree;
    BlockShape shape;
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

  /// What only long calls need.
  struct LongCalls {
    DirectAlgorithm direct;
    StagedAlgorithm staged;
    bool is_staging = false;
  };

  /// What only a team with a tree needs.
  struct TreeCalls {
    EagerTree eager;
    PipedTree piped;
  };

  static Founding found(BlockPool& blocks, const stretto_roster& roster, const Control& control,
                        std::span<const int> indices);
  Team(const stretto_host& host, BlockPool& blocks, WorkspacePool& workspaces, Control control,
       const stretto_roster& roster, const std::vector<int>& indices, Founding founding);

  // The entries of the table.
  stretto_team_routine prepare(const stretto_collective* call) noexcept;
  stretto_result meet(const stretto_collective* call, const stretto_meeting* meeting,
                      stretto_report* report);
  int awaits(int member) noexcept;
  void abort() noexcept;
  stretto_result compare(int member, stretto_report* report);
  stretto_result leave(stretto_report* report) { return rounds_.leave(*report); }

  // The routines that `prepare` chooses from.
  template <unsigned Traits, bool IsPair>
  stretto_result run_in_slots(const stretto_collective* call, stretto_report* report);
  template <auto Algorithm>
  stretto_result run_eagerly(const stretto_collective* call, stretto_report* report);
  template <auto Algorithm>
  stretto_result run_on_tree(const stretto_collective* call, stretto_report* report);
  stretto_result run_long(const stretto_collective* call, stretto_report* report);

  template <class Algorithm>
  stretto_result advance(Algorithm& algorithm, const char* name, const stretto_collective& call,
                         stretto_report& report);
  [[nodiscard]] stretto_team_routine routine_on_tree(const Pattern& pattern) const;
  [[nodiscard]] bool is_short(const Pattern& pattern) const;
  [[nodiscard]] bool spans_nodes() const { return block_->shape.has_own_pages; }
  [[nodiscard]] bool falls_back_to_pipes(const Pattern& pattern) const;
  [[nodiscard]] bool falls_back_to_ring(const Pattern& pattern) const;
  [[nodiscard]] bool gains_from_direct(const Pattern& pattern) const;
  stretto_result open(const Pattern& pattern, bool may_be_direct, stretto_report& report);
  Phase choose_algorithm(const Pattern& pattern);
  stretto_result finish(const char* algorithm, stretto_report& report);

  std::unique_ptr<const MemberTree> tree_;  // null in a small team
  std::shared_ptr<HeldBlock> block_;
  Rounds rounds_;
  Phase phase_ = Phase::idle;
  std::vector<const void*> sources_;  // by member, for one step of any algorithm
  TeamSizes sizes_;
  WorkspaceLoan loan_;
  EagerRing ring_;
  PairExchange pair_;
  std::unique_ptr<LongCalls> long_calls_;
  std::unique_ptr<TreeCalls> tree_calls_;

  const stretto_host& host_;
  WorkspacePool& workspaces_;
  std::atomic<bool> is_staging_safe_ = true;
};

}  // namespace stretto::detail
