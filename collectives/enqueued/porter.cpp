#include "collectives/enqueued/porter.hpp"

#include <sys/prctl.h>

#include "support/signature.hpp"

namespace stretto::detail::enqueued {
namespace {

enum PorterTag : std::uint8_t { given_tag, asked_tag, piece_tag };

}  // namespace

Porter::Porter(Group& group, const Windows& windows, Sentry& sentry)
    : rank_(group.members().rank()),
      windows_(windows),
      panel_(*windows.panel),
      sentry_(sentry),
      courier_(group.messenger()),
      thread_([this] { run(); }) {}

Porter::~Porter() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  bell_.notify_one();
  thread_.join();
}

void Porter::expect(std::optional<std::uint32_t> calls) {
  const std::scoped_lock lock(mutex_);
  if (calls) expected_calls_ = calls;
  has_graphs_ |= !calls;
  bell_.notify_one();
}

bool Porter::may_be_rung() {
  if (expected_calls_ && has_reached(std::atomic_ref(panel_.finished), *expected_calls_))
    expected_calls_.reset();
  return expected_calls_ || has_graphs_;
}

std::uint32_t Porter::book(const Leg& leg, bool is_in_graph) {
  const std::scoped_lock lock(mutex_);
  do {
    ++last_ticket_;
  } while (last_ticket_ == 0 || appointments_.contains(last_ticket_));
  appointments_.emplace(last_ticket_, Appointment{leg, is_in_graph});
  return last_ticket_;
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
      sentry_.listen();
      last_listened = now;
    }
    std::unique_lock lock(mutex_);
    if (!may_be_rung() && !is_stopping_) {
      if (bell_.wait_for(lock, listening_interval) == std::cv_status::no_timeout)
        last_rung = Clock::now();
    } else {
      lock.unlock();
      sentry_.rest(now - last_rung);
    }
  }
}

void Porter::answer(std::uint32_t ticket) {
  try {
    if (windows_.method == Method::host) {
      keep_appointment(ticket);
    } else {
      sentry_.await([&]() -> std::optional<Sentry::Holdup> {
        const std::optional<int> peer = windows_.panels->holding_up_stream();
        if (!peer) return std::nullopt;
        return Sentry::Holdup{*peer, panel_.waiting_call, static_cast<std::uint64_t>(*peer)};
      });
    }
  } catch (...) {
    sentry_.fail_for(std::current_exception());
  }
  if (!sentry_.has_failed()) return;
  courier_.cancel();
  sentry_.release_kernels();
}

void Porter::keep_appointment(std::uint32_t ticket) {
  std::unique_lock lock(mutex_);
  const Appointment& appointment = appointments_.at(ticket);
  lock.unlock();
  if (!sentry_.has_failed()) carry(appointment.leg);
  lock.lock();
  if (!appointment.is_in_graph) appointments_.erase(ticket);
}

void Porter::carry(const Leg& leg) {
  signatures_.clear();
  signatures_.reserve(4 * leg.pairs.size());
  std::vector<int> peers;
  const auto greet = [&](int peer, const Piece& piece, int own_tag, int their_tag) {
    if (!piece.is_used) return;
    const stretto_signature& ours = signatures_.emplace_back(signature_of(leg.signature, piece));
    courier_.receive(peer, their_tag, &signatures_.emplace_back(), sizeof ours);
    courier_.send(peer, own_tag, &ours, sizeof ours);
    peers.push_back(peer);
  };
  for (const Pair& pair : leg.pairs) {
    if (pair.peer == rank_) continue;
    greet(pair.peer, pair.give, given_tag, asked_tag);
    greet(pair.peer, pair.take, asked_tag, given_tag);
  }
  if (!await_courier(leg.signature)) return;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    const stretto_signature& ours = signatures_[2 * i];
    stretto_signature& theirs = signatures_[2 * i + 1];
    theirs.call = ours.call;
    if (!are_equal(ours, theirs)) return sentry_.fail_for_mismatch(ours, peers[i], theirs);
  }
  for (const auto& [offset, peer, outbox, give, take] : leg.pairs) {
    if (peer == rank_) continue;
    if (take.bytes != 0) {
      courier_.receive(peer, piece_tag, windows_.inbox(peer) + sizeof(Mail),
                       sizeof(Label) + take.bytes);
    }
    if (give.bytes != 0)
      courier_.send(peer, piece_tag, outbox + sizeof(Mail), sizeof(Label) + give.bytes);
  }
  await_courier(leg.signature);
}

bool Porter::await_courier(const stretto_signature& call) {
  return sentry_.await([&]() -> std::optional<Sentry::Holdup> {
    const std::optional<int> peer = courier_.poll();
    if (!peer) return std::nullopt;
    return Sentry::Holdup{*peer, call, courier_.progress_count()};
  });
}

}  // namespace stretto::detail::enqueued
