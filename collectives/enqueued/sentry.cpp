#include "collectives/enqueued/sentry.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "collectives/call/descriptions.hpp"
#include "collectives/health/watchdog.hpp"
#include "collectives/setup/cpus.hpp"
#include "support/exceptions.hpp"

namespace stretto::detail::enqueued {
namespace {

/// Bound to a core or two, a thread that spins would take the time of the program's own.
bool has_cores_to_spare() {
  const CpuShare share = CpuShare::of_this_thread();
  return CPU_COUNT(&share.mask) > 2;
}

}  // namespace

Sentry::Sentry(Group& group, const Windows& windows)
    : rank_(group.members().rank()),
      group_(group),
      windows_(windows),
      panel_(*windows.panel),
      may_spin_(windows.method != Method::kernels && has_cores_to_spare()) {
  set_timeout(group.timeout().limit());
}

void Sentry::set_timeout(Clock::duration timeout) {
  timeout_ = timeout;
  const auto in_cycles = [&](Clock::duration time) {
    return std::chrono::ceil<std::chrono::milliseconds>(time).count() *
           windows_.card.cycles_per_millisecond;
  };
  std::atomic_ref(panel_.until_warning) = in_cycles(time_until_warning(timeout));
  std::atomic_ref(panel_.until_timeout) = in_cycles(timeout);
}

void Sentry::check() {
  read_report();
  if (!has_failed()) return;
  const Lock lock = group_.fabric().lock();
  std::rethrow_exception(group_.monitor().hand_out_failure());
}

void Sentry::abort(std::string_view reason) noexcept {
  group_.abort(reason);
  release_kernels();
}

void Sentry::abandon() noexcept {
  is_abandoned_ = true;
  release_kernels();
}

void Sentry::fail_for(const std::exception_ptr& exception) {
  fail_through([&](Monitor& monitor) { monitor.fail_for(exception, as_error(exception).code()); });
}

// Neither a stream nor a graph can wake a thread, so it looks, and less often as time goes by.
void Sentry::rest(Clock::duration idle) const {
  using namespace std::chrono_literals;
  if (may_spin_ && idle < 5ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::clamp<Clock::duration>(idle / 64, 5us, 1ms));
  }
}

bool Sentry::await(const std::function<std::optional<Holdup>()>& look) {
  Clock::time_point last_progress = Clock::now();
  std::uint64_t progress = 0;
  bool has_warned = false;
  while (!has_failed()) {
    const std::optional<Holdup> holdup = look();
    if (!holdup) break;
    take_in_notices();
    if (is_abandoned_) abort(abandonment);
    if (std::exchange(progress, holdup->progress) != holdup->progress) last_progress = Clock::now();
    const Clock::duration idle = Clock::now() - last_progress;
    if (idle > time_until_warning(timeout()) && !std::exchange(has_warned, true))
      warn(holdup->call, holdup->peer);
    if (idle > timeout()) fail_for_timeout(holdup->call, holdup->peer);
    if (idle > listening_interval && is_gone(holdup->peer)) {
      // It may have done its part just before it went.
      const std::optional<Holdup> still = look();
      if (still && still->peer == holdup->peer) fail_for_loss(still->call, still->peer);
    }
    rest(idle);
  }
  return !has_failed();
}

void Sentry::take_in_notices() {
  const Lock lock = group_.fabric().lock();
  group_.fabric().take_in_notices();
}

bool Sentry::is_gone(int rank) const {
  const Lock lock = group_.fabric().lock();
  return group_.monitor().is_gone(rank, Clock::now());
}

void Sentry::listen() {
  if (const auto delay = std::bit_cast<Delay>(std::atomic_ref(panel_.delay).exchange(0));
      delay.call != 0) {
    stretto_signature call{};
    call.call = delay.call;
    call.kind = static_cast<std::uint8_t>(delay.kind);
    warn(call, delay.peer);
  }
  read_report();
  if (has_failed()) return release_kernels();
  take_in_notices();
  for (int rank = 0; windows_.method == Method::kernels && rank < group_.members().size(); ++rank) {
    if (is_gone(rank)) std::atomic_ref(panel_.departed) |= 1U << rank;
  }
}

void Sentry::read_report() {
  const auto code = static_cast<ErrorCode>(std::atomic_ref(panel_.report.code).load());
  if (static_cast<int>(code) == STRETTO_OK || has_failed()) return;
  if (is_abandoned_) return abort(abandonment);
  const auto& [unused, peer, ours, theirs] = panel_.report;
  if (code == ErrorCode::mismatch) return fail_for_mismatch(ours, peer, theirs);
  if (code == ErrorCode::timeout) return fail_for_timeout(ours, peer);
  if (code == ErrorCode::aborted)
    return fail(code, fmt::format("rank {} has given up in {}", peer, describe_call(ours)));
  fail_for_loss(ours, peer);
}

void Sentry::fail_through(const std::function<void(Monitor&)>& step) {
  {
    const Lock lock = group_.fabric().lock();
    step(group_.monitor());
    group_.fabric().settle();
  }
  release_kernels();
}

void Sentry::fail(ErrorCode code, const std::string& message) {
  fail_through([&](Monitor& monitor) { monitor.fail(code, message); });
}

void Sentry::fail_for_loss(const stretto_signature& call, int peer) {
  const std::string context = fmt::format("rank {} waits for it in {}", rank_, describe_call(call));
  fail_through([&](Monitor& monitor) { monitor.fail_for_loss(peer, context); });
}

std::string Sentry::describe_wait(const stretto_signature& call, int peer) const {
  return peer == rank_ ? fmt::format("in {}: its GPU has no room to run all of the kernel",
                                     describe_call(call))
                       : fmt::format("in {}: rank {} has not arrived", describe_call(call), peer);
}

void Sentry::warn(const stretto_signature& call, int peer) const {
  warn_of_wait(rank_, time_until_warning(timeout()), describe_wait(call, peer));
}

void Sentry::fail_for_timeout(const stretto_signature& call, int peer) {
  fail(ErrorCode::timeout, describe_timeout(rank_, timeout(), describe_wait(call, peer)));
}

void Sentry::fail_for_mismatch(const stretto_signature& ours, int peer, stretto_signature theirs) {
  theirs.call = ours.call;  // each rank numbers its own calls, messages included
  fail(ErrorCode::mismatch, describe_mismatch(rank_, ours, peer, theirs));
}

void Sentry::release_kernels() { std::atomic_ref(panel_.is_aborted) = 1; }

}  // namespace stretto::detail::enqueued
