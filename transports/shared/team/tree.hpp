// A large team's members, arranged by where they run.
//
// The members that share a last-level cache are children of the first among them. Those first
// members are joined likewise within each NUMA node, then within each socket, and then in the host.
// So one edge leaves each cache, node and socket, however the ranks were placed on the cores.
#pragma once

#include <span>
#include <vector>

#include "transports/shared/topology.hpp"

namespace stretto::detail {

class MemberTree {
 public:
  /// A core has about this many misses in flight at once, so a level of the tree costs one.
  static constexpr int most_joined_at_once = 12;
  /// More are first joined in eights, which tend to be subtrees of the promised order.
  static constexpr int usually_joined = 8;
  /// Up to here, on one node, reading every slot is no slower than going up and down two levels.
  static constexpr int largest_flat_team = 2 * usually_joined;

  /// Whether a team with members in these places does better with a tree.
  static bool is_needed(std::span<const RankPlace> places);

  /// `places` is by member.
  explicit MemberTree(std::vector<RankPlace> places);

  [[nodiscard]] int size() const { return static_cast<int>(places_.size()); }
  [[nodiscard]] const RankPlace& place(int member) const { return places_[member]; }
  /// The number of levels, of cache, node and socket, that lie between two members.
  [[nodiscard]] int distance(int one, int other) const;
  [[nodiscard]] bool spans_nodes() const;

  [[nodiscard]] int root() const { return members_.front(); }
  /// The root is its own.
  [[nodiscard]] int parent(int member) const { return parents_[member]; }
  [[nodiscard]] std::vector<int> children(int member) const;

  // A member's *family* is itself and all its descendants. Sorted by place, the members have
  // *positions*, and each family has consecutive ones that start with its head's.

  [[nodiscard]] int position(int member) const { return positions_[member]; }
  [[nodiscard]] int member_at(int position) const { return members_[position]; }
  [[nodiscard]] int family_size(int head) const { return family_sizes_[head]; }
  [[nodiscard]] bool is_in_family(int member, int head) const {
    return position(member) >= position(head) &&
           position(member) < position(head) + family_size(head);
  }
  /// The head of the smallest family that holds both.
  [[nodiscard]] int common_head(int one, int other) const;
  /// The parent or child of `from` that lies on the way to another member.
  [[nodiscard]] int next_towards(int from, int to) const;

 private:
  /// Joins heads that are at most `reach` apart. Returns those that still have no parent.
  std::vector<int> join(const std::vector<int>& heads, int reach);

  std::vector<RankPlace> places_;
  std::vector<int> members_;  // by position
  std::vector<int> positions_;
  std::vector<int> parents_;
  std::vector<int> family_sizes_;
};

/// The order of a reduction: a row of all members, which is split in two again and again.
class Bracketing {
 public:
  /// The promised order, or else one that combines near members first.
  Bracketing(const MemberTree& tree, bool is_promised) : tree_(tree), is_promised_(is_promised) {}

  [[nodiscard]] int member_at(int index) const {
    return is_promised_ ? index : tree_.member_at(index);
  }
  /// Where the right operand starts, for the two or more members from `begin` up to `end`.
  [[nodiscard]] int split(int begin, int end) const;

 private:
  const MemberTree& tree_;
  bool is_promised_;
};

}  // namespace stretto::detail
