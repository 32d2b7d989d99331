#include "collectives/enqueued/porter.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>

#include "collectives/call/descriptions.hpp"
#include "collectives/health/watchdog.hpp"
#include "collectives/setup/cpus.hpp"
#include "support/exceptions.hpp"
#include "support/signature.hpp"

namespace stretto::detail::enqueued {
namespace {

using namespace std::chrono_literals;

enum PorterTag : std::uint8_t { given_tag, asked_tag, piece_tag };

constexpr Clock::duration listening_interval = 5ms;

/// Bound to a core or two, a thread that spins would take the time of the program's own.
bool has_cores_to_spare() {
  const CpuShare share = CpuShare::of_this_thread();
  return CPU_COUNT(&share.mask) > 2;
}

}  // namespace

Porter::Porter(Group& group, const Windows& windows)
    : rank_(group.members().rank()),
      group_(group),
      windows_(windows),
      panel_(*windows.panel),
      may_spin_(windows.method != Method::kernels && has_cores_to_spare()),
      courier_(group.messenger()) {
  set_timeout(group.timeout().limit());
  thread_ = std::thread([this] { run(); });
}

Porter::~Porter() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  bell_.notify_one();
  thread_.join();
}

std::uint32_t Porter::expect(const Leg& leg, bool is_in_graph) {
  const std::scoped_lock lock(mutex_);
  if (appointments_.empty() || !is_in_graph) bell_.notify_one();
  do {
    ++last_ticket_;
  } while (last_ticket_ == 0 || appointments_.contains(last_ticket_));
  appointments_.emplace(last_ticket_, Appointment{leg, is_in_graph});
  return last_ticket_;
}

void Porter::set_timeout(Clock::duration timeout) {
  timeout_ = timeout;
  const auto in_cycles = [&](Clock::duration time) {
    return std::chrono::ceil<std::chrono::milliseconds>(time).count() *
           windows_.card.cycles_per_millisecond;
  };
  std::atomic_ref(panel_.until_warning) = in_cycles(time_until_warning(timeout));
  std::atomic_ref(panel_.until_timeout) = in_cycles(timeout);
}

void Porter::check() {
  read_report();
  if (!has_failed()) return;
  const Lock lock = group_.fabric().lock();
  std::rethrow_exception(group_.monitor().hand_out_failure());
}

void Porter::abort(std::string_view reason) noexcept {
  group_.abort(reason);
  release_kernels();
}

void Porter::abandon() noexcept {
  is_abandoned_ = true;
  release_kernels();
}

void Porter::fail_for(const std::exception_ptr& exception) {
  const Error error = as_error(exception);
  fail(error.code(), fmt::format("on rank {}: {}", rank_, error.what()));
}

void Porter::run() {
  static_cast<void>(prctl(PR_SET_TIMERSLACK, 1000));  // or each nap lasts 50 us longer
  Clock::time_point last_rung = Clock::now();
  Clock::time_point last_listened = last_rung;
  while (!is_stopping_) {
    if (const std::uint32_t ticket = std::atomic_ref(panel_.doorbell).load()) {
      answer(ticket);
      std::atomic_ref(panel_.doorbell) = 0;
      last_rung = Clock::now();
    }
    const Clock::time_point now = Clock::now();
    if (now - last_listened >= listening_interval) {
      listen();
      last_listened = now;
    }
    std::unique_lock lock(mutex_);
    if (appointments_.empty() && !is_stopping_) {
      if (bell_.wait_for(lock, listening_interval) == std::cv_status::no_timeout)
        last_rung = Clock::now();
    } else {
      lock.unlock();
      rest(now - last_rung);
    }
  }
}

// Neither a stream nor a graph can wake a thread, so it looks, and less often as time goes by.
void Porter::rest(Clock::duration idle) {
  if (may_spin_ && idle < 5ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::clamp<Clock::duration>(idle / 64, 5us, 1ms));
  }
}

void Porter::answer(std::uint32_t ticket) {
  std::unique_lock lock(mutex_);
  const Appointment& appointment = appointments_.at(ticket);
  lock.unlock();
  try {
    if (!has_failed()) meet(appointment.leg);
  } catch (...) {
    fail_for(std::current_exception());
  }
  if (has_failed()) {
    courier_.cancel();
    release_kernels();
  }
  lock.lock();
  if (!appointment.is_in_graph) appointments_.erase(ticket);
}

void Porter::meet(const Leg& leg) {
  const bool carries_pieces = windows_.method == Method::host;
  signatures_.clear();
  signatures_.reserve(4 * leg.pairs.size());
  std::vector<int> peers;
  const auto greet = [&](int peer, const Piece& piece, int own_tag, int their_tag) {
    if (!piece.is_used) return;
    stretto_signature& ours = signatures_.emplace_back(leg.signature);
    ours.count = piece.count;
    ours.wire = piece.wire;
    courier_.receive(peer, their_tag, &signatures_.emplace_back(), sizeof ours);
    courier_.send(peer, own_tag, &ours, sizeof ours);
    peers.push_back(peer);
  };
  for (const Pair& pair : leg.pairs) {
    if (pair.peer == rank_) continue;
    greet(pair.peer, pair.give, given_tag, asked_tag);
    greet(pair.peer, pair.take, asked_tag, given_tag);
  }
  const Clock::time_point greeted = Clock::now();
  if (!await_all(leg.signature)) return;
  if (!carries_pieces && Clock::now() - greeted > 60us) let_last_rank_go_first();
  for (std::size_t i = 0; i < peers.size(); ++i) {
    const stretto_signature& ours = signatures_[2 * i];
    stretto_signature& theirs = signatures_[2 * i + 1];
    theirs.call = ours.call;
    if (!are_equal(ours, theirs)) return fail_for_mismatch(ours, peers[i], theirs);
  }
  if (!carries_pieces) return;
  for (const auto& [peer, outbox, give, take] : leg.pairs) {
    if (peer == rank_) continue;
    if (take.bytes != 0) {
      courier_.receive(peer, piece_tag, windows_.inbox(peer) + sizeof(Mail),
                       sizeof(Label) + take.bytes);
    }
    if (give.bytes != 0)
      courier_.send(peer, piece_tag, outbox + sizeof(Mail), sizeof(Label) + give.bytes);
  }
  await_all(leg.signature);
}

// The rank that came last still has its turn on the card. If its stream is released first, it keeps
// that turn, and the round costs one switch of context fewer.
void Porter::let_last_rank_go_first() {
  for (const Clock::time_point end = Clock::now() + 40us; Clock::now() < end;) rest({});
}

bool Porter::await_all(const stretto_signature& call) {
  Clock::time_point last_progress = Clock::now();
  std::uint64_t progress = courier_.progress_count();
  bool has_warned = false;
  while (!has_failed()) {
    const std::optional<int> peer = courier_.poll();
    if (!peer) break;
    if (is_abandoned_) abort(abandonment);
    if (std::exchange(progress, courier_.progress_count()) != progress)
      last_progress = Clock::now();
    const Clock::duration idle = Clock::now() - last_progress;
    if (idle > time_until_warning(timeout()) && !std::exchange(has_warned, true)) warn(call, *peer);
    if (idle > timeout()) fail_for_timeout(call, *peer);
    if (idle > listening_interval && is_gone(*peer) && courier_.poll() == peer)
      fail_for_loss(call, *peer);
    rest(idle);
  }
  return !has_failed();
}

bool Porter::is_gone(int rank) const {
  const Lock lock = group_.fabric().lock();
  return group_.monitor().is_gone(rank, Clock::now());
}

void Porter::listen() {
  if (const auto delay = std::bit_cast<Delay>(std::atomic_ref(panel_.delay).exchange(0));
      delay.call != 0) {
    stretto_signature call{};
    call.call = delay.call;
    call.kind = static_cast<std::uint8_t>(delay.kind);
    warn(call, delay.peer);
  }
  read_report();
  if (has_failed()) return release_kernels();
  courier_.poll();
  for (int rank = 0; windows_.method == Method::kernels && rank < group_.members().size(); ++rank) {
    if (is_gone(rank)) std::atomic_ref(panel_.departed) |= 1U << rank;
  }
}

void Porter::read_report() {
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

void Porter::fail_for_loss(const stretto_signature& call, int peer) {
  {
    const Lock lock = group_.fabric().lock();
    group_.monitor().fail_for_loss(
        peer, fmt::format("rank {} waits for it in {}", rank_, describe_call(call)));
    group_.fabric().settle();
  }
  release_kernels();
}

void Porter::fail(ErrorCode code, const std::string& message) {
  {
    const Lock lock = group_.fabric().lock();
    group_.monitor().fail(code, message);
    group_.fabric().settle();
  }
  release_kernels();
}

std::string Porter::describe_wait(const stretto_signature& call, int peer) const {
  return peer == rank_ ? fmt::format("in {}: its GPU has no room to run all of the kernel",
                                     describe_call(call))
                       : fmt::format("in {}: rank {} has not arrived", describe_call(call), peer);
}

void Porter::warn(const stretto_signature& call, int peer) const {
  warn_of_wait(rank_, time_until_warning(timeout()), describe_wait(call, peer));
}

void Porter::fail_for_timeout(const stretto_signature& call, int peer) {
  fail(ErrorCode::timeout, describe_timeout(rank_, timeout(), describe_wait(call, peer)));
}

void Porter::fail_for_mismatch(const stretto_signature& ours, int peer, stretto_signature theirs) {
  theirs.call = ours.call;  // each rank numbers its own calls, messages included
  fail(ErrorCode::mismatch, describe_mismatch(rank_, ours, peer, theirs));
}

void Porter::release_kernels() { std::atomic_ref(panel_.is_aborted) = 1; }

}  // namespace stretto::detail::enqueued
