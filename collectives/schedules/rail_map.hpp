// How `rails` merges ranks into ever larger groups: a few ranks of a host at a time until each host
// is one group, and then a few groups of hosts at a time. Groups need not be equal, so any number
// of ranks or hosts takes few stages with few peers in each.
#pragma once

#include <vector>

#include "collectives/schedules/subtrees.hpp"

namespace stretto::detail {

class RailMap {
 public:
  /// Ranks that hold the data between them, in equal shares.
  struct Group {
    std::vector<int> ranks;         // in the order of their shares
    std::vector<Operand> subtrees;  // the largest of the promised tree that it has all the ranks of
    int crowd = 1;                  // its most ranks on one host
    // Its *parts* are these groups of the tier below.
    int first_part = 0;
    int end_part = 0;

    [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
    [[nodiscard]] int parts() const { return end_part - first_part; }
    /// What is left when it has combined all that it may.
    [[nodiscard]] std::vector<Operand> values(bool any_order) const {
      return any_order ? std::vector<Operand>{{ranks.front(), ranks.front() + size()}} : subtrees;
    }
  };

  /// All ranks, in groups. A *stage* leads from one tier to the next.
  struct Tier {
    bool is_on_host = true;  // no group spans hosts
    std::vector<Group> groups = {};
    // By rank.
    std::vector<int> group_of = {};
    std::vector<int> position_of = {};
  };

  explicit RailMap(const Placement& placement);

  /// In tier 0 each rank is alone, and in tier `stages()` all are one group.
  [[nodiscard]] int stages() const { return static_cast<int>(tiers_.size()) - 1; }
  [[nodiscard]] const Tier& tier(int index) const { return tiers_[index]; }
  [[nodiscard]] const Group& group_with(int rank, int index) const {
    return tiers_[index].groups[tiers_[index].group_of[rank]];
  }

 private:
  /// Merges the top tier's groups, so many neighbours at a time.
  void add_tier(const std::vector<int>& parts, bool is_on_host);
  void find_ranks_in(Tier& tier) const;

  int size_;
  std::vector<Tier> tiers_;
};

}  // namespace stretto::detail
