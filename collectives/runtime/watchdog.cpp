// What a rank does about an operation that has stalled:
//   always        fail if a rank that it waits for has gone
//   from 100 ms   send its signature to those ranks, since ranks that disagree may exchange nothing
//   before 60 s   ask every rank where it is; at 60 s, warn who has not arrived
//   the timeout   likewise, and fail
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Clock::duration first_query = 100ms;
constexpr Clock::duration roll_call_time = 1s;
constexpr Seconds warning_time = 60s;

// What a rank sent before it left may still be on its way.
constexpr Clock::duration local_grace = 5ms;
constexpr Clock::duration remote_grace = 500ms;

std::string describe_operation(const Operation& operation) {
  if (is_collective(operation.call)) return describe_call(operation.collective.signature);
  return std::string(kind_names[operation.call.kind]);
}

bool awaits_anyone(const Operation& operation) {
  const Transfer& receive = operation.receive.transfer;
  return receive.peer == any_source && (receive.is_pending || is(operation.call, Verb::probe));
}

}  // namespace

void Group::set_timeout(Seconds timeout) {
  check_process();
  const Lock lock = fabric_->lock();
  settings_.timeout = timeout;
}

std::vector<int> Group::awaited_by(const Operation& operation) const {
  std::vector<int> ranks;
  if (is_collective(operation.call)) collectives_.router().list_awaited(ranks);
  const Flow& send = operation.send;
  if (send.transfer.is_pending || std::ranges::any_of(send.ahead, &Transfer::is_pending))
    ranks.push_back(send.transfer.peer);
  const Transfer& receive = operation.receive.transfer;
  if (receive.peer != any_source && (receive.is_pending || is(operation.call, Verb::probe))) {
    ranks.push_back(receive.peer);
  }
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

bool Group::is_gone(int rank, Clock::time_point now) const {
  const int peer = members_[rank].peer;
  const Clock::time_point before = now - (fabric_->is_local(peer) ? local_grace : remote_grace);
  if (const std::optional<Loss>& loss = fabric_->loss_of(peer)) return loss->when <= before;
  const auto news = news_.find(rank);
  return news != news_.end() && news->second.departed.value_or(now) <= before;
}

void Group::check_awaited(const Operation& operation, std::span<const int> awaited,
                          Clock::time_point now) {
  const auto context = [&] {
    return fmt::format("rank {} waits for it in {}", rank_, describe_operation(operation));
  };
  for (const int rank : awaited) {
    if (is_gone(rank, now)) fail_for_loss(rank, context());
  }
  if (!awaits_anyone(operation) || size() == 1) return;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_ && !is_gone(rank, now)) return;
  }
  fail(ErrorCode::peer_lost, fmt::format("all other ranks have left, but rank {} waits in {}",
                                         rank_, describe_operation(operation)));
}

void Group::query(const stretto_signature& call, std::span<const int> ranks, bool wants_position) {
  for (const int rank : ranks) {
    if (rank == rank_ || fabric_->has_unsent_notices(members_[rank].peer)) continue;
    const Query question{id_, rank, static_cast<std::uint32_t>(wants_position)};
    notify(rank, Notice::query, call, std::as_bytes(std::span(&question, 1)));
  }
}

// In a schedule a rank mostly waits for one that is waiting too, so the roll call names the cause.
std::string Group::describe_wait(const Operation& operation, std::span<const int> awaited) const {
  const std::string where = describe_operation(operation);
  if (operation.site.is_waiting())
    return fmt::format("in {}: earlier work on its GPU stream has not ended", where);
  std::vector<int> absent;
  if (is_collective(operation.call) && operation.stall.has_called_roll) {
    for (int rank = 0; rank < size(); ++rank) {
      const auto news = news_.find(rank);
      const bool has_arrived =
          news != news_.end() && news->second.position &&
          !CallHistory::is_before(*news->second.position, operation.collective.signature.call);
      if (rank != rank_ && !has_arrived) absent.push_back(rank);
    }
  }
  // Ranks that are silent may also have finished the call; one that is awaited has not.
  std::vector<int> both;
  std::set_intersection(absent.begin(), absent.end(), awaited.begin(), awaited.end(),
                        std::back_inserter(both));
  if (!both.empty()) absent = both;
  if (absent.empty()) absent.assign(awaited.begin(), awaited.end());
  if (absent.empty()) return fmt::format("in {}: no message has come", where);
  return fmt::format("in {}: {} {} not arrived", where, describe_ranks(absent),
                     absent.size() == 1 ? "has" : "have");
}

void Group::supervise(Operation& waited, Clock::time_point now, bool has_deadline) {
  fabric_->check_peers(now);
  if (waited.state != Operation::State::running || has_failed()) {
    fabric_->settle();
    return;
  }
  // A collective waits for those ahead of it.
  Operation& operation = is_collective(waited.call) ? *collectives_.front() : waited;
  Stall& stall = operation.stall;
  if (stall.activity != operation.activity) stall = {operation.activity, now, first_query};
  const Clock::duration stalled = now - stall.since;
  const Seconds timeout = settings_.timeout > Seconds(0) ? settings_.timeout : Seconds::max();
  const Seconds next_report = stall.has_warned ? timeout : std::min(warning_time, timeout / 2);
  const Seconds roll_call = next_report - std::min<Seconds>(roll_call_time, next_report / 4);
  if (stalled < stall.next_query && stalled < roll_call && !fabric_->has_losses() &&
      news_.empty()) {
    return;
  }

  const std::vector<int> awaited = awaited_by(operation);
  check_awaited(operation, awaited, now);
  const auto everyone = [&] {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  };
  if (stalled >= stall.next_query) {
    const bool asks_all = awaits_anyone(operation) && size() <= small_job;
    query(is_collective(operation.call) ? operation.collective.signature : stretto_signature{},
          asks_all ? everyone() : awaited, false);
    // Ever more rarely, since they pile up in a late rank's inbox.
    stall.next_query = 2 * stalled;
  }
  if (has_deadline && stalled >= roll_call && !std::exchange(stall.has_called_roll, true)) {
    for (auto& [rank, news] : news_) news.position.reset();
    if (is_collective(operation.call)) query(operation.collective.signature, everyone(), true);
    // The answers get their time even if this rank was not running when the call was due.
    stall.since = now - std::chrono::duration_cast<Clock::duration>(roll_call);
  } else if (has_deadline && stalled >= next_report && stall.has_warned) {
    fail(ErrorCode::timeout, fmt::format("rank {} timed out after {:g} s {}", rank_,
                                         timeout.count(), describe_wait(operation, awaited)));
  } else if (has_deadline && stalled >= next_report) {
    std::fputs(fmt::format("stretto: warning: rank {} has waited {:g} s {}\n", rank_,
                           next_report.count(), describe_wait(operation, awaited))
                   .c_str(),
               stderr);
    stall.has_warned = true;
    stall.has_called_roll = false;
  }
  fabric_->settle();
}

}  // namespace stretto::detail
