#include "transports/shared/team/tree.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

#include "support/promised_order.hpp"

namespace stretto::detail {
namespace {

constexpr int distance_of_sockets = 3;

bool are_on_several_nodes(std::span<const RankPlace> places) {
  return std::ranges::adjacent_find(places, std::not_equal_to(), &RankPlace::node) != places.end();
}

}  // namespace

bool MemberTree::is_needed(std::span<const RankPlace> places) {
  return std::ssize(places) > (are_on_several_nodes(places) ? usually_joined : largest_flat_team);
}

MemberTree::MemberTree(std::vector<RankPlace> places)
    : places_(std::move(places)), members_(size()), positions_(size()), family_sizes_(size(), 1) {
  std::iota(members_.begin(), members_.end(), 0);
  parents_ = members_;
  std::ranges::sort(members_, {}, [this](int member) { return std::pair(place(member), member); });
  for (int position = 0; position < size(); ++position) positions_[members_[position]] = position;
  std::vector<int> heads = members_;
  for (int reach = 0; reach <= distance_of_sockets;) {
    const std::size_t before = heads.size();
    heads = join(heads, reach);
    if (heads.size() == before) ++reach;
  }
}

std::vector<int> MemberTree::join(const std::vector<int>& heads, int reach) {
  std::vector<int> remaining;
  for (auto first = heads.begin(); first != heads.end();) {
    const auto end =
        std::find_if(first, heads.end(), [&](int head) { return distance(*first, head) > reach; });
    const int width = end - first <= most_joined_at_once ? most_joined_at_once : usually_joined;
    for (int index = 0; first != end; ++first, ++index) {
      if (index % width == 0) {
        remaining.push_back(*first);
      } else {
        parents_[*first] = remaining.back();
        family_sizes_[remaining.back()] += family_sizes_[*first];
      }
    }
  }
  return remaining;
}

int MemberTree::distance(int one, int other) const {
  if (place(one).socket != place(other).socket) return distance_of_sockets;
  if (place(one).node != place(other).node) return 2;
  return place(one).cache != place(other).cache ? 1 : 0;
}

bool MemberTree::spans_nodes() const { return are_on_several_nodes(places_); }

std::vector<int> MemberTree::children(int member) const {
  std::vector<int> found;
  const int end = position(member) + family_size(member);
  for (int next = position(member) + 1; next < end; next += family_size(found.back()))
    found.push_back(member_at(next));
  return found;
}

int MemberTree::common_head(int one, int other) const {
  while (!is_in_family(other, one)) one = parent(one);
  return one;
}

int MemberTree::next_towards(int from, int to) const {
  if (!is_in_family(to, from)) return parent(from);
  while (parent(to) != from) to = parent(to);
  return to;
}

int Bracketing::split(int begin, int end) const {
  const int promised = begin + static_cast<int>(left_subtree(end - begin));
  if (is_promised_) return promised;
  // The widest gap between neighbours, and of several such the nearest to the promised split.
  const auto merit = [&](int index) {
    return std::pair(tree_.distance(member_at(index - 1), member_at(index)),
                     -std::abs(index - promised));
  };
  int best = promised;
  for (int index = begin + 1; index < end; ++index) {
    if (merit(index) > merit(best)) best = index;
  }
  return best;
}

}  // namespace stretto::detail
