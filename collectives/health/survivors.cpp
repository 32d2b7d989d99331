// Survivors agree on who they are, even if more die meanwhile.
//
// Each tells all that it has joined, and waits until every rank has joined or gone. That gives it a
// *view* of who is left. Then, in rank order, each adopts the view of the last lower rank that it
// heard from and proposes it to the higher ones, so all end with the lowest survivor's.
// A rank that was left out for its silence is told too, in case it wakes up.
#include "collectives/health/survivors.hpp"

#include <algorithm>

#include "collectives/network/waiting.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

/// A bit for each rank.
using RankSet = std::vector<std::byte>;

bool holds(const RankSet& view, int rank) {
  const auto byte = static_cast<std::size_t>(rank / 8);
  return byte < view.size() && std::to_integer<int>(view[byte] >> rank % 8) % 2 == 1;
}

/// Waits until each of some ranks has sent a notice, or has gone, or has been silent for twice the
/// timeout.
class NoticesFrom final : public Wait {
 public:
  NoticesFrom(Monitor& monitor, std::span<const int> ranks, Notice notice)
      : monitor_(monitor), silent_(ranks.begin(), ranks.end()), notice_(notice) {}

  bool is_over() override {
    auto& heard = monitor_.heard();
    // A rank that a lower one has already given up on is not waited for again.
    const auto decided = std::ranges::find_if(
        heard, [](const auto& entry) { return entry.second.proposal.has_value(); });
    std::erase_if(silent_, [&](int rank) {
      const bool has_sent = notice_ == Notice::join ? heard[rank].joined_as.has_value()
                                                    : heard[rank].proposal.has_value();
      return has_sent || monitor_.is_gone(rank, now_) ||
             waited_ - last_answers_[rank] > 2 * monitor_.timeout().limit() ||
             (decided != heard.end() && !holds(decided->second.proposal.value(), rank));
    });
    return silent_.empty() || monitor_.fabric().breakage();
  }

  void supervise(Clock::time_point now) override {
    // Time in which this rank was not running is no other's fault.
    waited_ += std::min<Clock::duration>(now - now_, 100ms);
    now_ = now;
    monitor_.fabric().check_peers(now);
    if (now < next_query_) return;
    // One that has joined and still answers is waiting for a lower rank, and will propose in time.
    const bool wants_answers = notice_ == Notice::proposal;
    for (const int rank : silent_) {
      if (std::exchange(monitor_.heard()[rank].position, std::nullopt) && wants_answers)
        last_answers_[rank] = waited_;
    }
    monitor_.query({}, silent_, wants_answers);
    next_query_ = now + std::min<Clock::duration>(200ms, monitor_.timeout().limit() / 2);
  }

 private:
  Monitor& monitor_;
  std::vector<int> silent_;
  Notice notice_;
  Clock::time_point now_ = Clock::now();
  Clock::time_point next_query_;
  Clock::duration waited_{};
  // By rank, so that all who wait for a stopped one give up together, and not one after another.
  std::map<int, Clock::duration> last_answers_;
};

void await(Monitor& monitor, Lock& lock, std::span<const int> ranks, Notice notice) {
  NoticesFrom wait(monitor, ranks, notice);
  drive(monitor.fabric(), lock, wait);
}

}  // namespace

std::vector<Member> agree_on_survivors(Monitor& monitor, Lock& lock, std::uint32_t new_id) {
  Fabric& fabric = monitor.fabric();
  const Membership& members = monitor.members();
  const int self = members.rank();
  auto& heard = monitor.heard();

  std::vector<int> ranks = members.ranks();
  stretto_signature joining{};
  joining.detail = new_id;
  heard[self].joined_as = new_id;
  for (const int rank : ranks) {
    if (rank != self) monitor.notify(rank, Notice::join, joining);
  }
  await(monitor, lock, ranks, Notice::join);

  RankSet view(divide_up(ranks.size(), 8));
  std::erase_if(ranks, [&](int rank) { return !heard[rank].joined_as; });
  for (const int rank : ranks) {
    if (!fabric.loss_of(members[rank].peer)) view[rank / 8] |= std::byte{1} << rank % 8;
  }
  const std::span lower(ranks.begin(), std::ranges::lower_bound(ranks, self));
  await(monitor, lock, lower, Notice::proposal);
  for (int rank = 0; rank < self; ++rank) view = heard[rank].proposal.value_or(view);
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank > self || (rank < self && !holds(view, rank)))
      monitor.notify(rank, Notice::proposal, {}, view);
  }
  fabric.settle();
  if (const auto& cause = fabric.breakage()) throw Error(ErrorCode::system, *cause);
  for (const auto& [rank, notices] : heard) {
    if (notices.proposal && !holds(*notices.proposal, self))
      raise(ErrorCode::timeout, "shrink: the other ranks have gone on without rank {}", self);
  }

  std::vector<Member> survivors;
  for (int rank = 0; rank < members.size(); ++rank) {
    if (holds(view, rank)) {
      survivors.push_back({members[rank].peer, heard[rank].joined_as.value_or(0)});
    } else if (!heard[rank].departed && !fabric.loss_of(members[rank].peer)) {
      is_a_rank_missing = true;
    }
  }
  return survivors;
}

}  // namespace stretto::detail
