// Who does which combination of a long reduction.
//
// A reduction over P members has P - 1 combinations of two values, so each member does about one,
// on whole pieces. They are given out so that as few values cross between sockets as the order
// allows.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "transports/shared/team/tree.hpp"

namespace stretto::detail {

/// One of a member's duties, with the pipe that it fills.
struct PipeStage {
  /// Every member has these two. Its combinations come after them.
  static constexpr int spreading = 0;
  static constexpr int feeding = 1;

  [[nodiscard]] bool combines() const { return number > feeding; }

  int member;
  int number;
};

/// One member's part in the reductions of one order.
struct Duties {
  struct Duty {
    int number;
    /// Nothing stands for this member's input, which is all that feeding reads.
    std::array<std::optional<PipeStage>, 2> sources;
    PipeStage reader;
  };

  Duties(const MemberTree& tree, int rank, bool is_promised);

  std::vector<Duty> own;  // without spreading, each after those that it reads
  PipeStage last{};       // which gives the result
  int most_stages = 0;    // of any member
};

}  // namespace stretto::detail
