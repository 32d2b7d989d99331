#include "transports/common/rendezvous.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "support/raise.hpp"

namespace stretto::detail {

Offer Rendezvous::offer(int peer, const void* data, std::size_t bytes, void* transfer) {
  Outgoing* outgoing = outgoing_.acquire();
  if (outgoing->answer == nullptr) {
    if (spare_answer_count_ == 0) {
      constexpr std::size_t batch = 256;
      spare_answers_ = memory_.allocate(batch * sizeof(Answer));
      spare_answer_count_ = batch;
    }
    outgoing->offer.answer = spare_answers_ + --spare_answer_count_ * sizeof(Answer);
    outgoing->answer =
        reinterpret_cast<Answer*>(memory_.map(outgoing->offer.answer, sizeof(Answer)));
  }
  const Offer offer{outgoing->offer.answer, ++serial_, bytes, memory_.locate(data, bytes)};
  *outgoing = {nullptr, outgoing->answer, offer, peer, data, transfer};
  outgoing->answer->state.store(stamp(offer, open), std::memory_order_relaxed);
  if (abandoned_pipe_ != nullptr && abandoned_pipe_->drained.load() == Pipe::abandoned)
    abandoned_pipe_ = nullptr;
  if (offer.data == 0 && bytes != 0 && is_own_pipe_free_ && abandoned_pipe_ == nullptr)
    use_own_pipe(*outgoing);
  (outgoing->pipe != nullptr ? filling_ : offered_).push(outgoing);
  return outgoing->offer;
}

void Rendezvous::use_own_pipe(Outgoing& outgoing) {
  if (own_pipe_ == 0) own_pipe_ = memory_.allocate(sizeof(Pipe) + own_ring_bytes_);
  is_own_pipe_free_ = false;
  Offer& offer = outgoing.offer;
  offer.pipe = own_pipe_;
  offer.ring_bytes = own_ring_bytes_;
  offer.ring_start = own_ring_start_;
  own_ring_start_ = (own_ring_start_ + round_up(offer.bytes, pipe_piece_bytes)) % own_ring_bytes_;
  outgoing.pipe = &map_pipe(own_pipe_, offer);
  outgoing.pipe->filled.store(0, std::memory_order_relaxed);
  outgoing.pipe->drained.store(0, std::memory_order_relaxed);
}

void Rendezvous::release(Outgoing* outgoing) {
  if (outgoing->offer.pipe != 0) is_own_pipe_free_ = true;
  outgoing_.release(outgoing);
}

Rendezvous::Pipe& Rendezvous::map_pipe(Address address, const Offer& offer) {
  if (address % alignof(Pipe) != 0 || !std::has_single_bit(offer.ring_bytes) ||
      offer.ring_bytes < pipe_piece_bytes || offer.ring_start % pipe_piece_bytes != 0) {
    raise(ErrorCode::system, "a peer sent a damaged offer");
  }
  return *reinterpret_cast<Pipe*>(memory_.map(address, sizeof(Pipe) + offer.ring_bytes));
}

std::size_t Rendezvous::piece_at(const Offer& offer, std::size_t moved) {
  const std::size_t piece =
      offer.bytes < 4 * pipe_piece_bytes ? pipe_piece_bytes / 2 : pipe_piece_bytes;
  return piece - (moved & (piece - 1));
}

void* Rendezvous::hold(int peer, const Offer& offer) {
  Incoming* incoming = incoming_.acquire();
  *incoming = {nullptr, offer, peer};
  return incoming;
}

Rendezvous::Answer& Rendezvous::answer_of(const Incoming& incoming) {
  if (incoming.offer.answer % alignof(Answer) != 0) {
    raise(ErrorCode::system, "a peer sent a damaged offer");
  }
  return *reinterpret_cast<Answer*>(memory_.map(incoming.offer.answer, sizeof(Answer)));
}

// False if the sender has withdrawn the offer. Its communicator has then failed, so the receive is
// left for the library to cancel.
bool Rendezvous::answer(const Incoming& incoming, State from, State to) {
  std::uint64_t expected = stamp(incoming.offer, from);
  if (!answer_of(incoming).state.compare_exchange_strong(expected, stamp(incoming.offer, to))) {
    return false;
  }
  if (to != taken) {
    control_.rank(incoming.peer).offers_answered.fetch_add(1);
    control_.ring(incoming.peer);
  }
  return true;
}

stretto_result Rendezvous::accept(void* handle, void* data, void* transfer) {
  auto* incoming = static_cast<Incoming*>(handle);
  const Offer& offer = incoming->offer;
  bool received = true;
  if (transfer == nullptr) {
    // Dropped without an answer, which would tell the sender that it had been received.
  } else if (offer.bytes == 0) {
    received = answer(*incoming, open, finished);
  } else if (offer.data != 0) {
    const std::byte* source = memory_.map(offer.data, offer.bytes);
    received = answer(*incoming, open, taken);
    if (received) copy_data(data, source, offer.bytes, offer.bytes >= streaming_bytes());
    received = received && answer(*incoming, taken, finished);
  } else if (offer.pipe != 0) {
    map_pipe(offer.pipe, offer);
    received = false;
    if (answer(*incoming, open, taken)) {
      *incoming = {nullptr, offer, incoming->peer, data, transfer, offer.pipe};
      draining_.push(incoming);
      return STRETTO_ADVANCED;
    }
  } else {
    incoming->data = data;
    incoming->transfer = transfer;
    incoming->offer.ring_bytes = pipe_bytes;
    awaiting_pipe_[incoming->peer].push(incoming);
    if (!is_served_[incoming->peer]) serve_next(incoming->peer);
    lend_pipes();
    return STRETTO_ADVANCED;
  }
  incoming_.release(incoming);
  return received ? STRETTO_DONE : STRETTO_STALLED;
}

void Rendezvous::serve_next(int peer) {
  Incoming* next = awaiting_pipe_[peer].pop();
  is_served_[peer] = next != nullptr;
  if (next != nullptr) next_in_line_.push(next);
}

bool Rendezvous::lend_pipes() {
  bool advanced = false;
  while (!next_in_line_.empty() && pipes_lent_ < most_pipes) {
    Incoming* incoming = next_in_line_.pop();
    if (spare_pipes_.empty()) spare_pipes_.push_back(memory_.allocate(sizeof(Pipe) + pipe_bytes));
    incoming->pipe = spare_pipes_.back();
    spare_pipes_.pop_back();
    ++pipes_lent_;
    auto& pipe = map_pipe(incoming->pipe, incoming->offer);
    pipe.filled.store(0, std::memory_order_relaxed);
    pipe.drained.store(0, std::memory_order_relaxed);
    const bool is_ours = answer(*incoming, open, taken);
    if (is_ours) answer_of(*incoming).pipe = incoming->pipe;
    if (is_ours && answer(*incoming, taken, piped)) {
      draining_.push(incoming);
    } else {
      retire(incoming);
    }
    advanced = true;
  }
  return advanced;
}

void Rendezvous::retire(Incoming* incoming) {
  if (incoming->offer.pipe != 0) {
    // A sender that has withdrawn keeps its pipe aside until it sees this.
    if (!answer(*incoming, taken, finished))
      map_pipe(incoming->pipe, incoming->offer).drained.store(Pipe::abandoned);
    return incoming_.release(incoming);
  }
  if (incoming->pipe != 0) {
    spare_pipes_.push_back(incoming->pipe);
    --pipes_lent_;
  }
  serve_next(incoming->peer);
  incoming_.release(incoming);
}

// The counter says how many offers have an answer, so the search stops at the last of them. A peer
// may die between answering and counting.
bool Rendezvous::read_answers() {
  const std::uint64_t answered = control_.rank(index_).offers_answered.load();
  bool advanced = false;
  while (answers_read_ < answered || has_a_peer_died_) {
    std::uint64_t state = 0;
    Outgoing* outgoing = offered_.take([&](const Outgoing& candidate) {
      state = candidate.answer->state.load(std::memory_order_acquire) % states;
      return state == piped || state == finished;
    });
    if (outgoing == nullptr) break;
    ++answers_read_;
    advanced = true;
    if (state == piped) {
      outgoing->pipe = &map_pipe(outgoing->answer->pipe, outgoing->offer);
      filling_.push(outgoing);
    } else {
      host_.completed(host_.context, outgoing->transfer);
      release(outgoing);
    }
  }
  return advanced;
}

bool Rendezvous::fill(Outgoing& outgoing) {
  Pipe& pipe = *outgoing.pipe;
  const std::size_t before = outgoing.moved;
  const std::size_t room = before == 0 ? 0 : pipe.drained.load(std::memory_order_acquire);
  const std::size_t end =
      std::min<std::size_t>(outgoing.offer.bytes, room + outgoing.offer.ring_bytes);
  while (outgoing.moved < end) {
    const std::size_t bytes =
        std::min(piece_at(outgoing.offer, outgoing.moved), end - outgoing.moved);
    handoff_.write(pipe.place(outgoing.offer, outgoing.moved),
                   offset_by(outgoing.data, outgoing.moved), bytes);
    outgoing.moved += bytes;
    pipe.filled.store(outgoing.moved, std::memory_order_release);
    control_.ring(outgoing.peer);
  }
  return outgoing.moved != before;
}

// While the receiver catches up, the sender claims where a next message like this one will start.
void Rendezvous::prepare_next(const Outgoing& sent) const {
  const Offer& offer = sent.offer;
  if (!handoff_.claims_ahead(pipe_piece_bytes)) return;
  const std::size_t start = round_up(offer.bytes, pipe_piece_bytes);
  const std::size_t bytes = std::min<std::size_t>(offer.bytes, 2 * pipe_piece_bytes);
  for (std::size_t done = 0; done < bytes; done += pipe_piece_bytes) {
    prefetch_to_write(sent.pipe->place(offer, start + done),
                      std::min(bytes - done, pipe_piece_bytes));
  }
}

bool Rendezvous::drain(Incoming& incoming) {
  Pipe& pipe = map_pipe(incoming.pipe, incoming.offer);
  const std::uint64_t filled = pipe.filled.load(std::memory_order_acquire);
  if (filled == Pipe::abandoned) {
    incoming.transfer = nullptr;
    incoming.moved = incoming.offer.bytes;
    return true;
  }
  const std::size_t before = incoming.moved;
  const std::size_t end = std::min(filled, incoming.offer.bytes);
  while (incoming.moved < end) {
    const std::size_t bytes =
        std::min(piece_at(incoming.offer, incoming.moved), end - incoming.moved);
    if (incoming.data != nullptr) {
      copy_data(offset_by(incoming.data, incoming.moved),
                pipe.place(incoming.offer, incoming.moved), bytes,
                incoming.offer.bytes >= streaming_bytes());
    }
    incoming.moved += bytes;
    if (incoming.offer.bytes <= incoming.offer.ring_bytes) continue;  // the sender needs no room
    pipe.drained.store(incoming.moved, std::memory_order_release);
    control_.ring(incoming.peer);
  }
  return incoming.moved != before;
}

bool Rendezvous::progress() {
  bool advanced = !offered_.empty() && read_answers();
  filling_.for_each([&](Outgoing& outgoing) { advanced |= fill(outgoing); });
  draining_.for_each([&](Incoming& incoming) { advanced |= drain(incoming); });
  const auto is_whole = [](const auto& item) { return item.moved == item.offer.bytes; };
  while (Outgoing* outgoing = filling_.take(is_whole)) {
    if (outgoing->offer.pipe != 0) {
      prepare_next(*outgoing);
      offered_.push(outgoing);  // until the receiver has given the pipe back
    } else {
      host_.completed(host_.context, outgoing->transfer);
      release(outgoing);
    }
  }
  while (Incoming* incoming = draining_.take(is_whole)) {
    if (incoming->transfer != nullptr) host_.completed(host_.context, incoming->transfer);
    retire(incoming);
  }
  return lend_pipes() || advanced;
}

void Rendezvous::withdraw(Outgoing* outgoing) {
  std::atomic<std::uint64_t>& state = outgoing->answer->state;
  std::uint64_t seen = state.load();
  // A thread that is reading the caller's buffer is waited for. A process can only be reading
  // shared memory, and may be stopped or dead.
  while ((seen % states == taken && memory_.exposes_everything()) ||
         !state.compare_exchange_strong(seen, stamp(outgoing->offer, withdrawn))) {
    std::this_thread::yield();
    seen = state.load();
  }
  if (seen % states == piped || seen % states == finished) ++answers_read_;
  if (seen % states == piped)
    map_pipe(outgoing->answer->pipe, outgoing->offer).filled.store(Pipe::abandoned);
  if (seen % states == taken) {
    // The receiver may yet write to these.
    outgoing->answer = nullptr;
    if (outgoing->offer.pipe != 0) {
      outgoing->pipe->filled.store(Pipe::abandoned);
      abandoned_pipe_ = outgoing->pipe;
    }
  }
  release(outgoing);
}

void Rendezvous::cancel(const void* transfer) {
  const auto matches = [transfer](const auto& item) { return item.transfer == transfer; };
  if (Outgoing* offered = offered_.take(matches)) {
    withdraw(offered);
  } else if (Outgoing* filling = filling_.take(matches)) {
    if (filling->offer.pipe != 0) return withdraw(filling);
    filling->pipe->filled.store(Pipe::abandoned);
    release(filling);
  } else if (Incoming* waiting = next_in_line_.take(matches)) {
    retire(waiting);
  } else if (Incoming* draining = draining_.find(matches)) {
    draining->data = draining->transfer = nullptr;
  } else {
    for (Queue<Incoming>& queue : awaiting_pipe_) {
      if (Incoming* queued = queue.take(matches)) incoming_.release(queued);
    }
  }
}

void Rendezvous::forget_peer(int peer, bool has_died) {
  has_a_peer_died_ |= has_died;
  const auto matches = [peer](const Incoming& item) { return item.peer == peer; };
  while (Incoming* incoming = awaiting_pipe_[peer].pop()) incoming_.release(incoming);
  while (Incoming* incoming = draining_.take(matches)) retire(incoming);
  if (Incoming* incoming = next_in_line_.take(matches)) retire(incoming);
}

}  // namespace stretto::detail
