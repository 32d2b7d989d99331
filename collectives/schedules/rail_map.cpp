#include "collectives/schedules/rail_map.hpp"

#include <bit>

#include "collectives/arithmetic/order.hpp"

namespace stretto::detail {
namespace {

/// How many groups merge in a stage. On a host a message costs about as much as a wait, so narrow
/// stages are fastest. The last stage may be half as wide again, which saves one more.
constexpr int widest_on_host = 4;
constexpr int widest_between_hosts = 8;

void cut_into_subtrees(int count, unsigned runs, std::vector<int>& lengths) {
  if (runs == 1) return lengths.push_back(count);
  const auto left = static_cast<int>(left_subtree(count));
  cut_into_subtrees(left, runs / 2, lengths);
  cut_into_subtrees(count - left, runs / 2, lengths);
}

/// Cuts `count` neighbours into runs of at most `widest`, and appends their lengths. If each is a
/// subtree of the promised tree, so are the runs, which then have one value each to pass on.
void cut_into_runs(int count, int widest, bool are_subtrees, std::vector<int>& lengths) {
  const auto runs = static_cast<unsigned>(count <= widest * 3 / 2 ? 1 : divide_up(count, widest));
  if (are_subtrees) return cut_into_subtrees(count, std::bit_ceil(runs), lengths);
  for (unsigned run = 0; run < runs; ++run)
    lengths.push_back(static_cast<int>(share_of(count, runs, run).count));
}

/// A rank's new share lies in its old one as far as it can, so that little of what it keeps moves.
std::vector<int> interleave(std::span<const RailMap::Group> parts) {
  std::vector<std::pair<double, int>> middles;
  for (const RailMap::Group& part : parts) {
    for (int position = 0; position < part.size(); ++position)
      middles.emplace_back((position + 0.5) / part.size(), part.ranks[position]);
  }
  std::ranges::stable_sort(middles, {}, &std::pair<double, int>::first);
  std::vector<int> ranks;
  ranks.reserve(middles.size());
  for (const auto& [middle, rank] : middles) ranks.push_back(rank);
  return ranks;
}

}  // namespace

RailMap::RailMap(const Placement& placement) : size_(placement.size()), tiers_(1) {
  std::vector<int> groups_on;  // by host
  for (int host = 0; host < placement.hosts(); ++host) {
    for (const int rank : placement.ranks_on(host))
      tiers_[0].groups.push_back({{rank}, {{rank, rank + 1}}});
    groups_on.push_back(static_cast<int>(placement.ranks_on(host).size()));
  }
  find_ranks_in(tiers_[0]);
  const auto groups = [this] { return static_cast<int>(tiers_.back().groups.size()); };
  while (groups() > placement.hosts()) {
    std::vector<int> parts;
    for (int& count : groups_on) {
      const std::size_t before = parts.size();
      cut_into_runs(count, widest_on_host, placement.hosts() == 1, parts);
      count = static_cast<int>(parts.size() - before);
    }
    add_tier(parts, true);
  }
  while (groups() > 1 || stages() == 0) {
    std::vector<int> parts;
    cut_into_runs(groups(), widest_between_hosts, placement.is_regular(), parts);
    add_tier(parts, false);
  }
}

void RailMap::add_tier(const std::vector<int>& parts, bool is_on_host) {
  Tier tier{is_on_host};
  int first = 0;
  for (const int count : parts) {
    const auto merged = std::span(tiers_.back().groups).subspan(first, count);
    Group group{interleave(merged), {}, 0, first, first + count};
    std::vector<Operand> values;
    for (const Group& part : merged) {
      values.insert(values.end(), part.subtrees.begin(), part.subtrees.end());
      group.crowd = is_on_host ? group.size() : std::max(group.crowd, part.crowd);
    }
    for (const auto run : whole_subtrees(size_, values)) group.subtrees.push_back(extent_of(run));
    tier.groups.push_back(std::move(group));
    first += count;
  }
  find_ranks_in(tier);
  tiers_.push_back(std::move(tier));
}

void RailMap::find_ranks_in(Tier& tier) const {
  tier.group_of.resize(size_);
  tier.position_of.resize(size_);
  for (std::size_t group = 0; group < tier.groups.size(); ++group) {
    for (int position = 0; position < tier.groups[group].size(); ++position) {
      const int rank = tier.groups[group].ranks[position];
      tier.group_of[rank] = static_cast<int>(group);
      tier.position_of[rank] = position;
    }
  }
}

const RailMap& Placement::rail_map() const {
  if (rail_map_ == nullptr) rail_map_ = std::make_shared<RailMap>(*this);
  return *rail_map_;
}

}  // namespace stretto::detail
