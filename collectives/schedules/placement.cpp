#include "collectives/schedules/placement.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "collectives/arithmetic/order.hpp"

namespace stretto::detail {
namespace {

std::vector<int> ranks_between(int begin, int end) {
  std::vector<int> ranks(end - begin);
  std::iota(ranks.begin(), ranks.end(), begin);
  return ranks;
}

}  // namespace

Peers::Peers(std::vector<int> members, int rank)
    : ranks(std::move(members)), me(position_of(rank)) {}

int Peers::position_of(int rank) const {
  const auto found = std::find(ranks.begin(), ranks.end(), rank);
  return found == ranks.end() ? -1 : static_cast<int>(found - ranks.begin());
}

Placement::Placement(std::span<const int> labels) {
  std::map<int, int> host_by_label;
  for (const int label : labels) {
    const auto [entry, is_new] = host_by_label.emplace(label, hosts());
    if (is_new) ranks_on_.emplace_back();
    std::vector<int>& ranks = ranks_on_[entry->second];
    position_on_host_.push_back(static_cast<int>(ranks.size()));
    ranks.push_back(size());
    host_of_.push_back(entry->second);
  }
  const auto [smallest, largest] =
      std::ranges::minmax_element(ranks_on_, {}, &std::vector<int>::size);
  smallest_host_ = static_cast<int>(smallest->size());
  largest_host_ = static_cast<int>(largest->size());
  const std::size_t run = ranks_on_.front().size();
  is_regular_ = std::has_single_bit(run) && labels.size() % run == 0;
  for (int rank = 0; rank < size() && is_regular_; ++rank) {
    is_regular_ = host_of_[rank] == rank / static_cast<int>(run);
  }
  find_subtrees(0, size());
}

void Placement::find_subtrees(int begin, int end) {
  if (std::all_of(host_of_.begin() + begin, host_of_.begin() + end,
                  [&](int host) { return host == host_of_[begin]; })) {
    subtrees_.push_back(ranks_between(begin, end));
    return;
  }
  const int middle = begin + static_cast<int>(left_subtree(end - begin));
  find_subtrees(begin, middle);
  find_subtrees(middle, end);
}

int Placement::agent(int host, int rank) const {
  if (host == host_of_[rank]) return rank;
  return on_rail(host, position_on_host_[rank] + host_of_[rank]);
}

Peers Placement::everyone(int rank) const { return {ranks_between(0, size()), rank}; }

Peers Placement::leaders(int rank, int root) const {
  std::vector<int> ranks;
  ranks.reserve(ranks_on_.size());
  for (const std::vector<int>& host : ranks_on_) ranks.push_back(host.front());
  ranks[host_of_[root]] = root;
  return {std::move(ranks), rank};
}

Peers Placement::by_host(int rank, int root) const {
  std::vector<int> ranks;
  for (int step = 0; step < hosts(); ++step) {
    const std::vector<int>& host = ranks_on_[(host_of_[root] + step) % hosts()];
    ranks.insert(ranks.end(), host.begin(), host.end());
  }
  std::swap(ranks.front(), ranks[position_on_host_[root]]);
  return {std::move(ranks), rank};
}

}  // namespace stretto::detail
