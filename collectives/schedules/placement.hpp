#pragma once

#include <memory>
#include <span>
#include <vector>

namespace stretto::detail {

class RailMap;

/// Some of a communicator's ranks, among which an algorithm runs. It knows them by position.
struct Peers {
  std::vector<int> ranks;
  int me = -1;  // -1 if this rank is not one of them

  Peers(std::vector<int> members, int rank);
  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
  [[nodiscard]] int operator[](int position) const { return ranks[position]; }
  [[nodiscard]] int position_of(int rank) const;
};

/// Which ranks share a host. Hosts are numbered in the order of their first ranks.
class Placement {
 public:
  /// Ranks with equal labels share a host.
  explicit Placement(std::span<const int> labels);

  [[nodiscard]] int size() const { return static_cast<int>(host_of_.size()); }
  [[nodiscard]] int hosts() const { return static_cast<int>(ranks_on_.size()); }
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_on(int host) const { return ranks_on_[host]; }
  [[nodiscard]] int position_on_host(int rank) const { return position_on_host_[rank]; }
  // In ranks.
  [[nodiscard]] int largest_host() const { return largest_host_; }
  [[nodiscard]] int smallest_host() const { return smallest_host_; }
  /// The rank of a host that serves a rail. There are `largest_host` rails.
  [[nodiscard]] int on_rail(int host, int rail) const {
    return ranks_on_[host][rail % ranks_on_[host].size()];
  }
  [[nodiscard]] bool has_two_levels() const { return hosts() > 1 && hosts() < size(); }
  /// Whether hosts hold equal, contiguous, power-of-two runs of ranks, so that the promised tree
  /// is a tree on each host under a tree of the hosts.
  [[nodiscard]] bool is_regular() const { return is_regular_; }

  /// Ranks that one host can reduce alone: the largest subtrees of the promised tree that lie on
  /// one host, in rank order, or whole hosts when any order will do.
  [[nodiscard]] const std::vector<std::vector<int>>& parts(bool any_order) const {
    return any_order && hosts() > 1 ? ranks_on_ : subtrees_;
  }

  /// The rank on `host` that deals with `rank`'s data there. The work is spread evenly.
  [[nodiscard]] int agent(int host, int rank) const;

  [[nodiscard]] Peers everyone(int rank) const;
  [[nodiscard]] Peers neighbours(int rank) const { return {ranks_on(host_of(rank)), rank}; }
  /// One rank of each host: `root` on its own, the lowest on the others.
  [[nodiscard]] Peers leaders(int rank, int root) const;
  /// All ranks from `root` on, with each host's together, so that a chain enters a host once.
  [[nodiscard]] Peers by_host(int rank, int root) const;

  /// It is made when first asked for, so only one thread at a time may ask.
  [[nodiscard]] const RailMap& rail_map() const;

 private:
  void find_subtrees(int begin, int end);

  std::vector<int> host_of_;
  std::vector<int> position_on_host_;
  std::vector<std::vector<int>> ranks_on_;
  std::vector<std::vector<int>> subtrees_;
  int largest_host_ = 0;
  int smallest_host_ = 0;
  bool is_regular_ = true;
  mutable std::shared_ptr<const RailMap> rail_map_;
};

}  // namespace stretto::detail
