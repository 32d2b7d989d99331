// A reduction among one rank of each host, its *carrier*, which holds its host's operands.
//
// It goes in rounds. In each, a few neighbouring groups of hosts become one. A carrier passes on
// one value for each whole subtree of the promised tree that its group holds, so the order is kept
// on any placement.
#pragma once

#include <optional>

#include "collectives/schedules/selection.hpp"
#include "collectives/schedules/subtrees.hpp"

namespace stretto::detail {

/// The values to which the ranks of hosts `first` up to `end` can be reduced. They have no regions.
std::vector<Operand> operands_of_hosts(const Builder& steps, int first, int end);

class BetweenHosts {
 public:
  /// This rank is one of the `carriers`, which are by host. Each operand has `count` elements.
  BetweenHosts(Builder& steps, std::span<const int> carriers, std::vector<Operand> operands,
               std::size_t count);

  /// Leaves the result in `to`: on the carrier of `root_host`, or else on all. The others do not
  /// use it. `link` has the bandwidth that this one set of carriers can count on.
  void reduce(std::optional<int> root_host, Region to, LinkModel link);
  /// The operands hold an equal part for each host, at `place_of`. Each gets the result of its own.
  void reduce_scatter(Region to);
  static int place_of(const Placement& placement, int host);

 private:
  [[nodiscard]] bool gains_from_cutting(LinkModel link) const;
  void reduce_whole(std::optional<int> root_host, Region to);
  void gather_parts(std::optional<int> root_host, Region result);
  /// The part of the elements for the `places` neighbouring ones that include this host's.
  [[nodiscard]] Block part_with(int host, int places) const;

  void give(int host, std::size_t first, std::size_t count);
  /// From the carrier of `host`, which speaks for hosts `first` up to `end`.
  void take(int host, int first, int end, std::size_t count);
  /// Waits, and reduces what has been taken and what is held, from element `first` of that on.
  void merge(std::size_t first, std::size_t count, std::optional<Region> result);

  Builder& steps_;
  const Placement& placement_;
  std::span<const int> carriers_;
  int host_;
  std::size_t count_;
  std::vector<Operand> held_;
  std::vector<Operand> taken_;
};

}  // namespace stretto::detail
