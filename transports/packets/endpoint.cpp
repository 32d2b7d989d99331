#include "transports/packets/endpoint.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration goodbye_patience = 3s;
// What each cancelled message gets, even when the time that they share has run out.
constexpr Clock::duration least_cancel_patience = 250ms;

/// Half the communicator's timeout, within bounds.
Clock::duration half_timeout(const stretto_roster& roster, std::chrono::seconds least,
                             std::chrono::seconds most) {
  using Seconds = std::chrono::duration<double>;
  if (roster.timeout_seconds == 0) return most;
  return std::chrono::duration_cast<Clock::duration>(
      std::clamp<Seconds>(Seconds(roster.timeout_seconds / 2), least, most));
}

void nap() { std::this_thread::sleep_for(100us); }

}  // namespace

PacketEndpoint::PacketEndpoint(const stretto_host& host, const stretto_roster& roster,
                               Traits traits)
    : host_(host),
      rank_(roster.rank),
      traits_(traits),
      peers_(roster.size),
      outbox_(*this, host, roster, half_timeout(roster, 10s, 60s)),
      long_messages_(*this, outbox_, host, roster.size, traits.longest_payload),
      greeting_patience_(half_timeout(roster, 10s, 30s)),
      cancel_patience_(half_timeout(roster, 1s, 5s)) {}

void PacketEndpoint::greet(const std::set<int>& peers) {
  for (const int peer : peers) outbox_.post(peer, {.kind = Frame::Kind::hello});
  const Clock::time_point deadline = Clock::now() + greeting_patience_;
  for (const int peer : peers) {
    while (!peers_[peer].has_spoken || outbox_.queued_for(peer) != 0) {
      const bool is_late = Clock::now() > deadline;
      const bool advanced = poll();
      check_connections();
      if (outbox_.advance() || advanced) continue;
      if (is_late) on_error(peer, "it does not answer");
      nap();
    }
  }
  check_connections();
}

void PacketEndpoint::check_connections() const {
  if (errors_.empty()) return;
  raise(ErrorCode::unavailable, "rank {} cannot be reached ({})", errors_.front().first,
        errors_.front().second);
}

stretto_result PacketEndpoint::send(int peer, const stretto_envelope* envelope, const void* data,
                                    std::size_t bytes, int eager, void* transfer) {
  const DefaultFloatMode mode;
  if (eager != 0) return outbox_.post(peer, {.envelope = *envelope}, data, bytes, transfer);
  long_messages_.offer(peer, *envelope, data, bytes, transfer);
  return STRETTO_ADVANCED;
}

stretto_result PacketEndpoint::receive(void* offer, void* data, void* transfer) {
  const DefaultFloatMode mode;
  const Frame frame = static_cast<Offer*>(offer)->frame;
  offers_.release(static_cast<Offer*>(offer));
  if (transfer == nullptr) return STRETTO_DONE;
  long_messages_.accept(frame, data, transfer);
  return STRETTO_ADVANCED;
}

void PacketEndpoint::on_frame(const Frame& frame, const void* payload, std::size_t bytes) {
  if (frame.source < 0 || frame.source >= size() || frame.kind > Frame::Kind::goodbye_seen)
    refuse_frame();
  Peer& peer = peers_[frame.source];
  outbox_.note_frame_from(frame.source);
  if (!std::exchange(peer.has_spoken, true)) to_connect_.push_back(frame.source);
  if (frame.sequence == peer.next_sequence && !is_cancelling_) {
    dispatch(frame, payload, bytes);
  } else {
    const auto* first = static_cast<const std::byte*>(payload);
    held_frames_[{frame.source, frame.sequence}] = {frame, {first, first + bytes}};
  }
}

void PacketEndpoint::dispatch(const Frame& frame, const void* payload, std::size_t bytes) {
  ++peers_[frame.source].next_sequence;
  if (frame.kind == Frame::Kind::message) {
    host_.arrived(host_.context, frame.source, &frame.envelope, payload, bytes, nullptr);
  } else if (frame.kind == Frame::Kind::piece) {
    long_messages_.on_piece(frame, payload, bytes);
  } else if (frame.kind == Frame::Kind::offer) {
    Offer* offer = offers_.acquire();
    offer->frame = frame;
    host_.arrived(host_.context, frame.source, &frame.envelope, nullptr, frame.bytes, offer);
  } else {
    to_answer_.push_back(frame);
  }
}

void PacketEndpoint::dispatch_held_frames() {
  for (auto next = held_frames_.begin(); next != held_frames_.end();) {
    const int source = next->first.first;
    while (const auto held = held_frames_.extract({source, peers_[source].next_sequence})) {
      const auto& [frame, payload] = held.mapped();
      dispatch(frame, payload.data(), payload.size());
    }
    next = held_frames_.lower_bound({source + 1, 0});
  }
}

void PacketEndpoint::answer(const Frame& frame) {
  Peer& peer = peers_[frame.source];
  switch (frame.kind) {
    case Frame::Kind::accept: long_messages_.on_accept(frame); break;
    case Frame::Kind::withdrawn: long_messages_.on_withdrawn(frame); break;
    case Frame::Kind::goodbye:
      if (traits_.has_connections) outbox_.post(frame.source, {.kind = Frame::Kind::goodbye_seen});
      peer.has_left = true;
      host_.lost(host_.context, frame.source, 0, nullptr);
      break;
    case Frame::Kind::goodbye_seen: peer.has_seen_goodbye = true; break;
    default: break;
  }
}

void PacketEndpoint::on_error(int peer, std::string cause) {
  errors_.emplace_back(peer, std::move(cause));
}

void PacketEndpoint::report_errors() {
  for (const auto& [rank, cause] : std::exchange(errors_, {})) {
    Peer& peer = peers_[rank];
    if (std::exchange(peer.is_lost, true)) continue;
    outbox_.close(rank);
    disconnect(rank);
    // A peer that never spoke to this rank, or knows that it is leaving, owes it no goodbye.
    const bool has_died = peer.has_spoken && !peer.has_seen_goodbye;
    host_.lost(host_.context, rank, static_cast<int>(has_died), cause.c_str());
  }
}

bool PacketEndpoint::has_failed(int peer) const {
  return peers_[peer].is_lost ||
         std::ranges::any_of(errors_, [&](const auto& error) { return error.first == peer; });
}

stretto_result PacketEndpoint::progress() {
  const DefaultFloatMode mode;
  cancel_deadline_ = {};
  bool advanced = poll();
  dispatch_held_frames();
  for (const int peer : to_connect_) {
    connect(peer);  // so that its death is seen
    // A newcomer that got any other answer would take the end of the connection for a death.
    if (is_leaving_ && !outbox_.has_posted_to(peer))
      outbox_.post(peer, {.kind = Frame::Kind::goodbye});
  }
  to_connect_.clear();
  for (const Frame& frame : to_answer_) answer(frame);
  advanced |= !to_answer_.empty();
  to_answer_.clear();
  advanced |= outbox_.advance();
  advanced |= long_messages_.advance();
  // Errors wait for a quiet turn, so that what a peer sent before it went is delivered first.
  if (advanced || errors_.empty()) return advanced ? STRETTO_ADVANCED : STRETTO_STALLED;
  report_errors();
  return STRETTO_ADVANCED;
}

// Polling moves every peer's bulk data, so those that are healthy finish while one that has stopped
// is waited for. They all share one deadline: a long wait would make this rank look stopped too.
template <class HasEnded>
void PacketEndpoint::await_bulk(int peer, HasEnded has_ended) {
  const auto poll_until = [&](Clock::time_point deadline) {
    while (!has_ended()) {
      const bool advanced = poll();
      if (Clock::now() > deadline) return has_ended();
      if (!advanced) nap();
    }
    return true;
  };
  if (has_ended()) return;
  const Clock::time_point now = Clock::now();
  if (!has_failed(peer)) {
    if (cancel_deadline_ == Clock::time_point()) cancel_deadline_ = now + cancel_patience_;
    if (poll_until(std::max(cancel_deadline_, now + least_cancel_patience))) return;
  }
  if (traits_.has_connections) {
    on_error(peer, "it stopped in the middle of a message");
    disconnect(peer);
    if (!std::exchange(peers_[peer].is_cut_off, true)) poll_until(Clock::now() + 100ms);
    return;
  }
  // Returning now would leave MPI free to touch the caller's memory.
  std::fputs(fmt::format("stretto: warning: a call has failed on rank {} of the job, but cannot "
                         "return until rank {} finishes a message that MPI has begun\n",
                         rank_, peer)
                 .c_str(),
             stderr);
  while (!poll_until(Clock::now())) std::this_thread::sleep_for(1ms);
}

void PacketEndpoint::cancel(void* transfer) noexcept {
  const DefaultFloatMode mode;
  if (outbox_.forget(transfer)) return;
  is_cancelling_ = true;
  explaining(host_, [&] {
    long_messages_.cancel(transfer,
                          [this](int peer, auto has_ended) { await_bulk(peer, has_ended); });
    return STRETTO_DONE;
  });
  is_cancelling_ = false;
}

bool PacketEndpoint::have_all_peers_left() const {
  return std::ranges::count_if(peers_, &Peer::has_left) == size() - 1;
}

void PacketEndpoint::leave() noexcept {
  const DefaultFloatMode mode;
  explaining(host_, [&] {
    is_leaving_ = true;
    const bool tells_all = traits_.reaches_all_peers && size() <= small_job;
    const Clock::time_point start = Clock::now();
    std::vector<std::pair<int, Clock::time_point>> awaited;
    for (int rank = 0; rank < size(); ++rank) {
      const Peer& peer = peers_[rank];
      if (rank == rank_ || !(outbox_.has_posted_to(rank) || peer.has_spoken || tells_all)) continue;
      awaited.emplace_back(rank, outbox_.delivery_deadline(rank));
      if (!peer.has_left) outbox_.post(rank, {.kind = Frame::Kind::goodbye});
    }
    const auto is_settled = [&](const auto& entry) {
      const auto& [rank, delivery_deadline] = entry;
      const Peer& peer = peers_[rank];
      const bool is_answer_due =
          traits_.has_connections && !peer.has_seen_goodbye && !peer.has_left;
      if (peer.is_lost || (outbox_.queued_for(rank) == 0 && !is_answer_due)) return true;
      const Clock::time_point now = Clock::now();
      return now > start + goodbye_patience && (peer.has_left || now > delivery_deadline);
    };
    while (!awaited.empty()) {
      const bool advanced = progress() == STRETTO_ADVANCED;
      std::erase_if(awaited, is_settled);
      if (!advanced && !awaited.empty()) nap();
    }
    return STRETTO_DONE;
  });
}

}  // namespace stretto::detail
