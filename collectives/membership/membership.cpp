#include "collectives/membership/membership.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace stretto::detail {

std::vector<int> Membership::peers() const {
  std::vector<int> peers(members_.size());
  std::ranges::transform(members_, peers.begin(), &Member::peer);
  return peers;
}

std::vector<int> Membership::ranks() const {
  std::vector<int> ranks(members_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Membership Membership::split(std::span<Wish> wishes, std::vector<Member> room) const noexcept {
  const int color = wishes[rank_].color;
  std::ranges::sort(wishes, {}, [](const Wish& wish) { return std::tie(wish.key, wish.old_rank); });
  int rank = 0;
  for (const Wish& wish : wishes) {
    if (wish.old_rank == rank_) rank = static_cast<int>(room.size());
    if (wish.color == color) room.push_back(wish.member);
  }
  return {std::move(room), rank, is_majority_};
}

Membership Membership::shrink(std::vector<Member> survivors) const {
  const auto self = std::ranges::find(survivors, members_[rank_].peer, &Member::peer);
  const auto rank = static_cast<int>(self - survivors.begin());
  const bool is_majority = is_majority_ && 2 * survivors.size() > members_.size();
  return {std::move(survivors), rank, is_majority};
}

}  // namespace stretto::detail
