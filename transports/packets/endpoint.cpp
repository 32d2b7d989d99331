#include "transports/packets/endpoint.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

#include "support/system.hpp"
#include "support/transport_table.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t bulk_piece_bytes = 64 * mib;
constexpr std::uint32_t bulk_tags = 32767;  // all that every MPI offers
// How long a peer gets to finish a message of a failed call, and to answer a goodbye. Closing may
// discard what its socket has not yet taken, so it gets longer when much is unanswered.
constexpr std::chrono::seconds cancel_patience(5);
constexpr std::chrono::seconds goodbye_patience(1);
constexpr std::chrono::seconds delivery_patience(60);
constexpr std::size_t socket_buffer_bytes = 32 * kib;

/// Calls `visit(offset, bytes)` for each piece of a bulk transfer.
template <class Visitor>
void in_pieces(std::size_t bytes, Visitor visit) {
  for (std::size_t offset = 0; offset < bytes; offset += bulk_piece_bytes) {
    visit(offset, std::min(bulk_piece_bytes, bytes - offset));
  }
}

}  // namespace

PacketEndpoint::Pending& PacketEndpoint::open_pending(int peer, void* transfer) {
  Pending& pending = *pendings_.acquire();
  pending.peer = peer;
  pending.transfer = transfer;
  pending.uses_callers_memory = pending.is_receive = false;
  pending.failures = 0;
  return pending;
}

bool PacketEndpoint::has_ended(Pending& pending) {
  std::erase_if(pending.handles, [&](Handle handle) {
    const Outcome outcome = handle == 0 ? Outcome::done : test(handle);
    if (outcome == Outcome::failed) ++pending.failures;
    return outcome != Outcome::pending;
  });
  return pending.handles.empty();
}

// A request that has failed never completes. The library cancels it when it hears of the loss.
stretto_result PacketEndpoint::keep_if_unfinished(Pending& pending) {
  if (!has_ended(pending)) {
    pending_.push(&pending);
    return STRETTO_ADVANCED;
  }
  pendings_.release(&pending);
  return pending.failures != 0 ? STRETTO_STALLED : STRETTO_DONE;
}

stretto_result PacketEndpoint::post_frame(int peer, Frame frame, const void* payload,
                                          std::size_t bytes, void* transfer) {
  if (peers_[peer].is_lost) return STRETTO_STALLED;
  frame.source = rank_;
  frame.sequence = peers_[peer].sent++;
  peers_[peer].unanswered_bytes += sizeof frame + bytes;
  Pending& pending = open_pending(peer, transfer);
  // A first send lasts until the peer helps to connect, which a late one does not.
  pending.uses_callers_memory = bytes > traits_.copied_bytes && peers_[peer].has_answered;
  std::byte* storage =
      pending.storage.reserve(sizeof frame + (pending.uses_callers_memory ? 0 : bytes));
  if (!pending.uses_callers_memory) {
    copy_bytes(storage + sizeof frame, payload, bytes);
    payload = storage + sizeof frame;
  }
  pending.handles.push_back(start_frame(peer, *new (storage) Frame(frame), payload, bytes));
  return keep_if_unfinished(pending);
}

stretto_result PacketEndpoint::send(int peer, const stretto_envelope* envelope, const void* data,
                                    std::size_t bytes, int eager, void* transfer) {
  if (eager != 0) return post_frame(peer, {.envelope = *envelope}, data, bytes, transfer);
  offered_.push(&(*offers_.acquire() = {nullptr, ++last_offer_, data, bytes, transfer}));
  post_frame(
      peer,
      {.kind = Frame::Kind::offer, .offer = last_offer_, .bytes = bytes, .envelope = *envelope});
  return STRETTO_ADVANCED;
}

stretto_result PacketEndpoint::receive(void* offer, void* data, void* transfer) {
  Frame frame = static_cast<Held*>(offer)->offer;
  held_offers_.release(static_cast<Held*>(offer));
  if (transfer == nullptr) return STRETTO_DONE;
  frame.kind = Frame::Kind::accept;
  frame.bulk_tag = last_bulk_tag_ = last_bulk_tag_ % bulk_tags + 1;
  Pending& pending = open_pending(frame.source, transfer);
  pending.uses_callers_memory = pending.is_receive = true;
  pending.offer = frame;
  in_pieces(frame.bytes, [&](std::size_t offset, std::size_t bytes) {
    pending.handles.push_back(
        start_bulk_receive(frame.source, frame.bulk_tag, offset_by(data, offset), bytes));
  });
  post_frame(frame.source, frame);
  return keep_if_unfinished(pending);
}

void PacketEndpoint::on_frame(const Frame& frame, const void* payload, std::size_t bytes) {
  if (frame.source < 0 || frame.source >= size() || frame.kind > Frame::Kind::farewell) {
    raise(ErrorCode::system, "a peer sent a damaged frame");
  }
  Peer& peer = peers_[frame.source];
  peer.unanswered_bytes = 0;
  if (!std::exchange(peer.has_answered, true)) to_connect_.push_back(frame.source);
  if (frame.sequence == peer.received && !is_holding_frames_) {
    dispatch(frame, payload, bytes);
  } else {
    const auto* first = static_cast<const std::byte*>(payload);
    held_frames_[{frame.source, frame.sequence}] = {frame, {first, first + bytes}};
  }
}

void PacketEndpoint::dispatch(const Frame& frame, const void* payload, std::size_t bytes) {
  ++peers_[frame.source].received;
  if (frame.kind == Frame::Kind::message) {
    host_.arrived(host_.context, frame.source, &frame.envelope, payload, bytes, nullptr);
  } else if (frame.kind == Frame::Kind::offer) {
    Held* held = held_offers_.acquire();
    held->offer = frame;
    host_.arrived(host_.context, frame.source, &frame.envelope, nullptr, frame.bytes, held);
  } else {
    to_answer_.push_back(frame);
  }
}

void PacketEndpoint::replay_held_frames() {
  for (auto held = held_frames_.begin(); held != held_frames_.end();) {
    const auto& [frame, payload] = held->second;
    if (frame.sequence == peers_[frame.source].received) {
      dispatch(frame, payload.data(), payload.size());
      held = held_frames_.erase(held);
    } else {
      ++held;
    }
  }
}

void PacketEndpoint::answer(const Frame& frame) {
  Peer& peer = peers_[frame.source];
  if (frame.kind == Frame::Kind::accept) {
    Offered* found = offered_.take([&](const Offered& one) { return one.id == frame.offer; });
    if (found == nullptr) {
      post_frame(frame.source, {.kind = Frame::Kind::withdrawn, .bulk_tag = frame.bulk_tag});
      return;
    }
    const Offered offered = *found;
    offers_.release(found);
    Pending& pending = open_pending(frame.source, offered.transfer);
    pending.uses_callers_memory = true;
    in_pieces(offered.bytes, [&](std::size_t offset, std::size_t bytes) {
      pending.handles.push_back(
          start_bulk_send(frame.source, frame.bulk_tag, offset_by(offered.data, offset), bytes));
    });
    pending_.push(&pending);
  } else if (frame.kind == Frame::Kind::withdrawn) {
    pending_.for_each([&](Pending& pending) {
      if (!pending.is_receive || pending.peer != frame.source ||
          pending.offer.bulk_tag != frame.bulk_tag)
        return;
      for (const Handle handle : pending.handles) cancel_receive(handle);
      pending.transfer = nullptr;
    });
  } else if (frame.kind == Frame::Kind::goodbye) {
    if (traits_.has_connections) post_frame(frame.source, {.kind = Frame::Kind::farewell});
    peer.has_left = true;
    host_.lost(host_.context, frame.source, 0, nullptr);
  } else {
    peer.has_seen_goodbye = true;
  }
}

void PacketEndpoint::on_error(int peer, std::string cause) {
  errors_.emplace_back(peer, std::move(cause));
}

bool PacketEndpoint::reap() {
  bool advanced = false;
  for (Queue<Pending> turn = std::exchange(pending_, {}); !turn.empty();) {
    Pending* pending = turn.pop();
    if (!has_ended(*pending)) {
      pending_.push(pending);
      continue;
    }
    if (pending->transfer != nullptr && pending->failures == 0) {
      host_.completed(host_.context, pending->transfer);
    }
    if (pending->storage.capacity() > mib) pending->storage = {};
    pendings_.release(pending);
    advanced = true;
  }
  return advanced;
}

stretto_result PacketEndpoint::progress() {
  bool advanced = poll();
  if (!held_frames_.empty()) replay_held_frames();
  while (!to_connect_.empty()) {
    const int peer = to_connect_.back();
    to_connect_.pop_back();
    if (!peers_[peer].is_lost) connect(peer);  // so that its death is seen
  }
  for (const Frame& frame : to_answer_) answer(frame);
  advanced |= !to_answer_.empty();
  to_answer_.clear();
  if (!pending_.empty()) advanced |= reap();
  // Errors wait for a quiet turn, so that what a peer sent before it went is delivered first.
  if (advanced || errors_.empty()) return advanced ? STRETTO_ADVANCED : STRETTO_STALLED;
  for (const auto& [rank, cause] : std::exchange(errors_, {})) {
    Peer& peer = peers_[rank];
    if (std::exchange(peer.is_lost, true)) continue;
    sever(rank);
    // A peer that never spoke to this rank may just as well have finished.
    host_.lost(host_.context, rank, static_cast<int>(peer.has_answered), cause.c_str());
  }
  return STRETTO_ADVANCED;
}

void PacketEndpoint::await_end(Pending& pending) {
  const auto poll_until = [&](Clock::time_point deadline) {
    while (!has_ended(pending) && Clock::now() < deadline) {
      if (!poll()) std::this_thread::yield();
    }
    return pending.handles.empty();
  };
  const bool is_lost = peers_[pending.peer].is_lost ||
                       std::any_of(errors_.begin(), errors_.end(),
                                   [&](const auto& error) { return error.first == pending.peer; });
  if (poll_until(Clock::now() + (is_lost ? Clock::duration() : cancel_patience))) return;
  if (!traits_.has_connections) {
    // Returning now would leave MPI free to touch the caller's memory.
    std::fputs(fmt::format("stretto: warning: a call has failed on rank {} of the job, but cannot "
                           "return until rank {} finishes a message that MPI has begun\n",
                           rank_, pending.peer)
                   .c_str(),
               stderr);
    while (!poll_until(Clock::now())) {
      if (!poll()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return;
  }
  on_error(pending.peer, "it stopped in the middle of a message");
  sever(pending.peer);
  poll_until(Clock::now() + std::chrono::milliseconds(100));
}

void PacketEndpoint::cancel(void* transfer) noexcept {
  const auto matches = [transfer](const auto& one) { return one.transfer == transfer; };
  if (Offered* offered = offered_.take(matches)) return offers_.release(offered);
  Pending* pending = pending_.find(matches);
  if (pending != nullptr) pending->transfer = nullptr;
  if (pending == nullptr || !pending->uses_callers_memory) return;
  is_holding_frames_ = true;
  explaining(host_, [&] {
    // Last first, since a piece must not land in the receive of a later one.
    if (pending->is_receive) {
      std::for_each(pending->handles.rbegin(), pending->handles.rend(),
                    [this](Handle handle) { cancel_receive(handle); });
    }
    await_end(*pending);
    // The sender may yet act on the acceptance, and then needs somewhere to send to.
    const std::size_t sink = std::min<std::size_t>(pending->offer.bytes, bulk_piece_bytes);
    for (; pending->is_receive && pending->failures > 0; --pending->failures) {
      pending->handles.push_back(start_bulk_receive(pending->peer, pending->offer.bulk_tag,
                                                    pending->storage.reserve(sink), sink));
    }
    return STRETTO_DONE;
  });
  is_holding_frames_ = false;
}

bool PacketEndpoint::have_all_peers_left() const {
  return std::count_if(peers_.begin(), peers_.end(),
                       [](const Peer& peer) { return peer.has_left; }) == size() - 1;
}

void PacketEndpoint::leave() noexcept {
  explaining(host_, [&] {
    const bool tells_all =
        (!traits_.has_connections || traits_.is_fully_connected) && size() <= small_job;
    std::vector<int> told;
    std::chrono::seconds patience = goodbye_patience;
    for (int rank = 0; rank < size(); ++rank) {
      const Peer& peer = peers_[rank];
      const bool is_known = peer.sent != 0 || peer.has_answered;
      if (rank == rank_ || peer.has_left || !(is_known || tells_all)) continue;
      post_frame(rank, {.kind = Frame::Kind::goodbye});
      if (!traits_.has_connections) continue;
      told.push_back(rank);
      if (peer.unanswered_bytes > socket_buffer_bytes && !peer.is_lost)
        patience = delivery_patience;
    }
    const auto is_finished = [&] {
      std::erase_if(told, [&](int rank) {
        return peers_[rank].has_seen_goodbye || peers_[rank].has_left || peers_[rank].is_lost;
      });
      return told.empty() && pending_.find([&](const Pending& pending) {
        return !pending.is_receive && !peers_[pending.peer].is_lost;
      }) == nullptr;
    };
    for (const auto deadline = Clock::now() + patience;
         !is_finished() && Clock::now() < deadline;) {
      if (progress() == STRETTO_STALLED) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return STRETTO_DONE;
  });
}

}  // namespace stretto::detail
