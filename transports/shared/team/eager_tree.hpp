// Moves a short call in one round, in the bulletins that go up and down a team's tree.
//
// In a reduction, each member combines every operand that the order lets it, and passes the rest
// up side by side. The root finishes, and the result comes down. In a gather, an all-gather or a
// scan all blocks go up, and come down to those that take them. Either way a member reads only its
// children's and its parent's lines. If only one member takes, nothing comes down: that one reads
// the root's bulletin, and the others go on.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "transports/shared/team/pattern.hpp"
#include "transports/shared/team/rounds.hpp"
#include "transports/shared/team/tree.hpp"

namespace stretto::detail {

class EagerTree {
 public:
  static constexpr const char* name = "eager";

  /// With `may_regroup`, built-in operators need not keep the promised order.
  EagerTree(const MemberTree& tree, Rounds& rounds, std::span<const void*> sources,
            bool may_regroup);

  /// Whether it is such a call, and every bulletin has room for it.
  [[nodiscard]] bool fits(const Pattern& pattern) const;

  void begin(const Pattern& /*pattern*/) { has_posted_ = false; }
  stretto_result advance(const Pattern& pattern, stretto_report& report);

 private:
  /// Where an operand or a partial result lies.
  struct Value {
    enum Store : std::uint8_t { input, scratch, going_up, going_down };

    Store store;
    bool is_partial;
    int member;
    int index;
  };

  /// Without a right operand it is a copy.
  struct Step {
    Value target;
    Value left;
    std::optional<Value> right;
  };

  /// This member's part in reductions of one order.
  struct Programme {
    std::vector<Step> steps;
    int scratch_values = 0;
    int most_values_going_up = 0;  // from any member
  };

  class Planner;

  [[nodiscard]] const Programme& programme_for(const Pattern& pattern) const {
    return programmes_[pattern.has_user_operator() ? 0 : programmes_.size() - 1];
  }
  void reduce_family(const Pattern& pattern);
  void gather_family(const Pattern& pattern) const;
  void pass_down(const Pattern& pattern) const;
  void take(const Pattern& pattern) const;

  const MemberTree& tree_;
  Rounds& rounds_;
  std::span<const void*> sources_;
  std::vector<Programme> programmes_;  // the promised order's, and perhaps another
  Scratch scratch_;
  bool has_posted_ = false;
};

}  // namespace stretto::detail
