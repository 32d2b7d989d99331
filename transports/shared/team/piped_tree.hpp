// Long reductions and broadcasts in a team with a tree.
//
// Pieces flow through *stages*. A stage reads one or two pipes, or its member's input, and fills a
// pipe of its own: a ring of a few pieces in its member's staging. Operands flow through the
// combinations (see Duties), and the result *spreads* along the edges of the tree from whoever has
// it. A member writes only its own memory, and waits only for the stages next to its own.
//
// An opening round shows where each member's staging is, and a closing round frees it.
#pragma once

#include <vector>

#include "transports/shared/team/duties.hpp"
#include "transports/shared/team/pattern.hpp"
#include "transports/shared/team/rounds.hpp"
#include "transports/shared/team/workspace.hpp"

namespace stretto::detail {

class PipedTree {
 public:
  static constexpr const char* name = "tree";

  /// With `may_regroup`, built-in operators need not keep the promised order.
  PipedTree(const MemberTree& tree, Rounds& rounds, WorkspaceLoan& loan, const TeamSizes& sizes,
            bool may_regroup);

  /// Whether it is such a call, and a piece can hold a unit.
  [[nodiscard]] bool fits(const Pattern& pattern) const;

  void begin(const Pattern& pattern);
  /// A piece in each of this member's stages, as far as they can go.
  stretto_result advance(const Pattern& pattern, stretto_report& report);

 private:
  enum class Phase : std::uint8_t { starting, flowing, closing };

  static constexpr std::size_t least_pieces_in_pipe = 4;

  [[nodiscard]] const Duties& duties_for(const Pattern& pattern) const {
    return duties_[pattern.has_user_operator() ? 0 : duties_.size() - 1];
  }
  [[nodiscard]] std::size_t room_for_pipe(const Pattern& pattern) const {
    return staging_bytes / (pattern.reduces() ? duties_for(pattern).most_stages : 1);
  }
  [[nodiscard]] std::size_t room_for_piece(const Pattern& pattern) const;

  stretto_result open(const Pattern& pattern, stretto_report& report);
  stretto_result flow(const Pattern& pattern);
  // Each is false if it has to wait, or has finished.
  bool perform(const Pattern& pattern, const Duties::Duty& duty);
  bool spread(const Pattern& pattern);
  [[nodiscard]] bool is_wanted_onward(const Pattern& pattern, Slice piece) const;
  void take(const Pattern& pattern, Slice piece, const std::byte* from) const;

  /// How many pieces a stage has finished.
  [[nodiscard]] std::atomic<std::uint64_t>& progress(PipeStage stage) const {
    return rounds_.branch(stage.member).stages[stage.number].pieces;
  }
  [[nodiscard]] std::byte* cell(PipeStage stage, std::size_t piece) const;
  bool has_finished(PipeStage stage, std::size_t pieces);
  bool has_room(PipeStage reader, std::size_t piece);

  const MemberTree& tree_;
  Rounds& rounds_;
  WorkspaceLoan& loan_;
  const TeamSizes& sizes_;
  std::vector<Duties> duties_;  // the promised order's, and perhaps another

  Phase phase_ = Phase::starting;
  Pieces pieces_;
  std::size_t cell_bytes_ = 0;
  std::size_t pieces_in_pipe_ = 0;
  std::optional<PipeStage> spread_from_;  // nothing at the root of a broadcast
  std::vector<int> onward_;               // the members that this one spreads to
  int awaited_ = 0;
};

}  // namespace stretto::detail
