#include "collectives/health/watchdog.hpp"

#include <algorithm>
#include <cstdio>

#include "support/describe_ranks.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration first_query = 100ms;
constexpr Clock::duration roll_call_time = 1s;

std::string name_of(const Awaited& awaited) {
  return awaited.collective != nullptr ? describe_call(*awaited.collective)
                                       : std::string(awaited.name);
}

void fail_if_gone(Monitor& monitor, const Awaited& awaited, Clock::time_point now) {
  const Membership& members = monitor.members();
  for (const int rank : awaited.ranks) {
    if (!monitor.is_gone(rank, now)) continue;
    monitor.fail_for_loss(
        rank, fmt::format("rank {} waits for it in {}", members.rank(), name_of(awaited)));
  }
  if (!awaited.is_any_rank || members.size() == 1) return;
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank != members.rank() && !monitor.is_gone(rank, now)) return;
  }
  monitor.fail(ErrorCode::peer_lost,
               fmt::format("all other ranks have left, but rank {} waits in {}", members.rank(),
                           name_of(awaited)));
}

/// By their answers to the roll call.
std::vector<int> ranks_not_in(const stretto_signature& call, Monitor& monitor) {
  std::vector<int> absent = monitor.members().ranks();
  std::erase_if(absent, [&](int rank) {
    const std::optional<std::uint32_t> position = monitor.heard()[rank].position;
    return rank == monitor.members().rank() ||
           (position && !CallHistory::is_before(*position, call.call));
  });
  return absent;
}

// In a schedule a rank mostly waits for one that is waiting too, so the roll call names the cause.
std::string describe_wait(Monitor& monitor, const Awaited& awaited) {
  const std::string where = name_of(awaited);
  if (awaited.is_gpu_stream)
    return fmt::format("in {}: earlier work on its GPU stream has not ended", where);
  std::vector<int> absent;
  if (awaited.collective != nullptr) absent = ranks_not_in(*awaited.collective, monitor);
  // Ranks that are silent may also have finished the call; one that is awaited has not.
  std::vector<int> both;
  std::ranges::set_intersection(absent, awaited.ranks, std::back_inserter(both));
  // One that answers from an earlier call may itself be held up by a silent one.
  const auto has_answered = [&](int rank) { return monitor.heard()[rank].position.has_value(); };
  std::vector<int> silent;
  if (!both.empty() && std::ranges::all_of(both, has_answered)) {
    std::ranges::copy_if(absent, std::back_inserter(silent), [&](int rank) {
      return !has_answered(rank) && !monitor.is_gone(rank, Clock::now());
    });
  }
  if (!both.empty()) absent = both;
  if (absent.empty()) absent = awaited.ranks;
  if (absent.empty()) return fmt::format("in {}: no message has come", where);
  return fmt::format(
      "in {}: {} {} not arrived{}", where, describe_ranks(absent),
      absent.size() == 1 ? "has" : "have",
      silent.empty() ? "" : ", and no answer has come from " + describe_ranks(silent));
}

}  // namespace

Clock::duration time_until_warning(Clock::duration timeout) {
  return std::min<Clock::duration>(60s, timeout / 2);
}

void warn_of_wait(int rank, Clock::duration time, std::string_view wait) {
  std::fputs(
      fmt::format("stretto: warning: rank {} has waited {} {}\n", rank, describe_time(time), wait)
          .c_str(),
      stderr);
}

std::string describe_timeout(int rank, Clock::duration timeout, std::string_view wait) {
  return fmt::format("rank {} timed out after {} {}", rank, describe_time(timeout), wait);
}

void Watchdog::look(Monitor& monitor, const Watched& call, Clock::time_point now,
                    bool has_deadline) {
  if (progress_count_ != call.progress_count()) {
    reset();
    progress_count_ = call.progress_count();
    since_ = now;
    next_query_ = first_query;
  }
  const Clock::duration stalled = now - since_;
  const Clock::duration timeout = monitor.timeout().limit();
  const Clock::duration next_report = has_warned_ ? timeout : time_until_warning(timeout);
  const Clock::duration roll_call = next_report - std::min(roll_call_time, next_report / 4);
  if (stalled < next_query_ && stalled < roll_call && !monitor.fabric().has_losses() &&
      monitor.heard().empty()) {
    return;
  }
  std::optional<Awaited> awaited = call.awaited();
  if (!awaited) return;
  std::ranges::sort(awaited->ranks);
  awaited->ranks.erase(std::ranges::unique(awaited->ranks).begin(), awaited->ranks.end());
  fail_if_gone(monitor, *awaited, now);

  const Membership& members = monitor.members();
  const stretto_signature signature =
      awaited->collective != nullptr ? *awaited->collective : stretto_signature{};
  if (stalled >= next_query_) {
    const bool asks_all = awaited->is_any_rank && members.size() <= small_job;
    monitor.query(signature, asks_all ? members.ranks() : awaited->ranks, false);
    next_query_ = 2 * stalled;  // ever more rarely, since they pile up in a late rank's inbox
  }
  if (!has_deadline) return;
  if (stalled >= roll_call && !std::exchange(has_called_roll_, true)) {
    for (auto& [rank, heard] : monitor.heard()) heard.position.reset();
    if (awaited->collective != nullptr) monitor.query(signature, members.ranks(), true);
    // The answers get their time even if this rank was not running when the call was due.
    since_ = now - roll_call;
  } else if (stalled >= next_report && has_warned_) {
    monitor.fail(ErrorCode::timeout,
                 describe_timeout(members.rank(), timeout, describe_wait(monitor, *awaited)));
  } else if (stalled >= next_report) {
    warn_of_wait(members.rank(), next_report, describe_wait(monitor, *awaited));
    has_warned_ = true;
    has_called_roll_ = false;
  }
}

}  // namespace stretto::detail
