// Survivors agree on who they are, even if more die meanwhile.
//
// Each tells all that it has joined, and waits until every rank has joined or gone. Their views may
// differ only in ranks that have died. Then, in rank order, each adopts the view of the last lower
// rank that it heard from and sends it upwards, so all end with the lowest survivor's.
// A rank that was left out for its silence is told too, in case it wakes up.
#include <numeric>

#include "collectives/runtime/group.hpp"
#include "collectives/runtime/process.hpp"
#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {
namespace {

bool holds(std::span<const std::byte> view, int rank) {
  const auto byte = static_cast<std::size_t>(rank / 8);
  return byte < view.size() && std::to_integer<int>(view[byte] >> rank % 8) % 2 == 1;
}

}  // namespace

/// A rank that is still silent at the timeout counts as gone.
template <class Field>
void Group::await_news(Lock& lock, std::span<const int> ranks, Field field) {
  const Clock::time_point start = Clock::now();
  Clock::time_point now = start;
  Clock::time_point next_query = start;
  std::vector<int> silent(ranks.begin(), ranks.end());
  Waiter(*fabric_, lock)
      .wait(
          [&] {
            // A rank that a lower one has already given up on is not waited for again.
            const auto decided = std::find_if(news_.begin(), news_.end(), [](const auto& entry) {
              return entry.second.proposal.has_value();
            });
            std::erase_if(silent, [&](int rank) {
              return news_[rank].*field || is_gone(rank, now) ||
                     (decided != news_.end() && !holds(*decided->second.proposal, rank));
            });
            return silent.empty() || fabric_->breakage() ||
                   (settings_.timeout.count() > 0 && now - start > settings_.timeout * 2);
          },
          [&](Clock::time_point time) {
            now = time;
            fabric_->check_peers(now);
            if (now < next_query) return;
            query({}, silent, false);
            next_query = now + std::chrono::milliseconds(200);
          });
}

std::shared_ptr<Group> Group::shrink() {
  std::shared_ptr<Group> shrunk = make_sibling();
  Lock lock = fabric_->lock();
  if (std::exchange(has_shrunk_, true)) reject("shrink: it has already been called");
  fail(ErrorCode::aborted, fmt::format("rank {} is shrinking the communicator", rank_));

  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  stretto_signature joining{};
  joining.detail = shrunk->self().group;
  for (const int rank : ranks) notify(rank, Notice::join, joining);
  await_news(lock, ranks, &News::joined_as);

  std::vector<std::byte> view(divide_up(ranks.size(), 8));
  std::erase_if(ranks, [&](int rank) { return !news_[rank].joined_as; });
  for (const int rank : ranks) {
    if (!fabric_->loss_of(members_[rank].peer)) view[rank / 8] |= std::byte{1} << rank % 8;
  }
  const auto me = std::lower_bound(ranks.begin(), ranks.end(), rank_);
  await_news(lock, {ranks.begin(), me}, &News::proposal);
  for (auto lower = ranks.begin(); lower != me; ++lower)
    view = news_[*lower].proposal.value_or(view);
  for (int rank = 0; rank < size(); ++rank) {
    if (rank > rank_ || (rank < rank_ && !holds(view, rank)))
      notify(rank, Notice::proposal, {}, view);
  }
  fabric_->settle();
  if (const auto& cause = fabric_->breakage()) throw Error(ErrorCode::system, *cause);
  const bool is_left_out = std::any_of(news_.begin(), news_.end(), [&](const auto& entry) {
    return entry.second.proposal && !holds(*entry.second.proposal, rank_);
  });
  if (is_left_out) {
    raise(ErrorCode::timeout, "shrink: the other ranks have gone on without rank {}", rank_);
  }

  std::vector<Member> members;
  int new_rank = 0;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) new_rank = static_cast<int>(members.size());
    if (holds(view, rank)) {
      members.push_back({members_[rank].peer, news_[rank].joined_as.value_or(0)});
    } else if (!news_[rank].departed && !fabric_->loss_of(members_[rank].peer)) {
      is_a_rank_missing = true;
    }
  }
  lock.unlock();
  try {
    shrunk->connect(std::move(members), new_rank);
  } catch (const Error&) {
    // Others may have returned already, so all get the same members, and the next call fails.
    if (!shrunk->has_failed()) throw;
  }
  return shrunk;
}

}  // namespace stretto::detail
