#include "transports/shared/messages/rendezvous.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "support/raise.hpp"

namespace stretto::detail {

Rendezvous::Outgoing& Rendezvous::new_outgoing() {
  if (!spare_.empty()) {
    Outgoing* spare = spare_.back();
    spare_.pop_back();
    return *spare;
  }
  constexpr std::size_t batch = 256;
  const std::size_t offset = outgoing_.size() % batch * sizeof(Answer);
  if (offset == 0) answers_ = memory_.allocate(batch * sizeof(Answer));
  Outgoing& outgoing = outgoing_.emplace_back();
  outgoing.answer = reinterpret_cast<Answer*>(answers_.data + offset);
  outgoing.offer.answer = answers_.address + offset;
  outgoing.offer.number = static_cast<std::uint32_t>(outgoing_.size());
  return outgoing;
}

Offer Rendezvous::offer(int peer, const void* data, std::size_t bytes, void* transfer) {
  Outgoing* outgoing = &new_outgoing();
  const Offer offer{.answer = outgoing->offer.answer,
                    .serial = ++serial_,
                    .bytes = bytes,
                    .data = memory_.locate(data, bytes),
                    .number = outgoing->offer.number};
  *outgoing = {{}, outgoing->answer, offer, peer, data, transfer};
  outgoing->answer->state.store(stamp(offer, open), std::memory_order_relaxed);
  if (abandoned_pipe_ != nullptr && abandoned_pipe_->drained.load() == Pipe::abandoned)
    abandoned_pipe_ = nullptr;
  // A thread that withdraws waits for its reader, who must therefore finish in one step.
  if (bytes != 0 && has_free_pipe() && !memory_.exposes_everything()) use_own_pipe(*outgoing);
  offered_.push(outgoing);
  if (outgoing->pipe != nullptr) filling_.push_back(outgoing);
  return outgoing->offer;
}

void Rendezvous::fill_for_last_offer() {
  if (Outgoing* last = offered_.back(); last->pipe != nullptr) fill(*last);
}

void Rendezvous::use_own_pipe(Outgoing& outgoing) {
  if (own_pipe_ == 0) own_pipe_ = memory_.allocate(sizeof(Pipe) + own_ring_bytes_).address;
  is_own_pipe_free_ = false;
  Offer& offer = outgoing.offer;
  outgoing.answer->pipe = offer.pipe = own_pipe_;
  offer.ring_bytes = own_ring_bytes_;
  offer.ring_start = own_ring_start_;
  own_ring_start_ = (own_ring_start_ + round_up(offer.bytes, pipe_piece_bytes)) % own_ring_bytes_;
  outgoing.pipe = &map_pipe(own_pipe_, offer);
  outgoing.pipe->filled.store(0, std::memory_order_relaxed);
  outgoing.pipe->drained.store(0, std::memory_order_relaxed);
}

void Rendezvous::release(Outgoing* outgoing, bool is_answer_free) {
  if (outgoing->offer.pipe != 0) is_own_pipe_free_ = true;
  offered_.remove(outgoing);
  if (is_answer_free) spare_.push_back(outgoing);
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
      offer.bytes < 6 * pipe_piece_bytes ? pipe_piece_bytes / 4 : pipe_piece_bytes;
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
  Answer& answer = answer_of(incoming);
  if (!answer.state.compare_exchange_strong(expected, stamp(incoming.offer, to))) return false;
  if (to == taken) return true;
  std::atomic<std::uint32_t>& top = control_.rank(incoming.peer).last_answered;
  std::uint32_t beneath = 0;
  do {
    answer.beneath = beneath;
  } while (!top.compare_exchange_weak(beneath, incoming.offer.number));
  control_.ring(incoming.peer);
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
  } else if (offer.data != 0 && offer.pipe == 0) {
    const std::byte* source = memory_.map(offer.data, offer.bytes);
    received = answer(*incoming, open, taken);
    if (received) copy_data(data, source, offer.bytes, offer.bytes >= streaming_bytes());
    received = received && answer(*incoming, taken, finished);
  } else if (offer.pipe != 0) {
    map_pipe(offer.pipe, offer);
    if (offer.data != 0) memory_.map(offer.data, offer.bytes);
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
    if (spare_pipes_.empty())
      spare_pipes_.push_back(memory_.allocate(sizeof(Pipe) + pipe_bytes).address);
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

// The two trade pipes, so that a reply is written to lines that this rank has just read.
void Rendezvous::finish_in_senders_pipe(const Incoming& incoming) {
  const Offer& offer = incoming.offer;
  Pipe& pipe = map_pipe(offer.pipe, offer);
  const bool trades = has_free_pipe() && offer.ring_bytes == own_ring_bytes_ &&
                      offer.bytes <= own_ring_bytes_ / 2 &&
                      pipe.filled.load(std::memory_order_acquire) == offer.bytes;
  if (trades) answer_of(incoming).pipe = own_pipe_;
  if (!answer(incoming, taken, finished)) {
    pipe.drained.store(Pipe::abandoned);  // which a sender that has withdrawn waits to see
  } else if (trades) {
    own_pipe_ = offer.pipe;
    own_ring_start_ = offer.ring_start;
  }
}

void Rendezvous::retire(Incoming* incoming) {
  if (incoming->offer.pipe != 0) {
    finish_in_senders_pipe(*incoming);
    return incoming_.release(incoming);
  }
  if (incoming->pipe != 0) {
    spare_pipes_.push_back(incoming->pipe);
    --pipes_lent_;
  }
  serve_next(incoming->peer);
  incoming_.release(incoming);
}

bool Rendezvous::read_answers() {
  std::atomic<std::uint32_t>& top = control_.rank(index_).last_answered;
  if (top.load(std::memory_order_relaxed) == 0) return false;
  std::size_t most = outgoing_.size();
  for (std::uint32_t number = top.exchange(0); number != 0;) {
    if (number > outgoing_.size() || most-- == 0)
      raise(ErrorCode::system, "a peer sent a damaged answer");
    Outgoing& outgoing = outgoing_[number - 1];
    number = outgoing.answer->beneath;
    if (!offered_.holds(&outgoing)) continue;  // it has been withdrawn
    if (outgoing.answer->state.load(std::memory_order_acquire) % states == piped) {
      outgoing.pipe = &map_pipe(outgoing.answer->pipe, outgoing.offer);
      filling_.push_back(&outgoing);
    } else {
      std::erase(filling_, &outgoing);
      if (outgoing.offer.pipe != 0) own_pipe_ = outgoing.answer->pipe;
      host_.completed(host_.context, outgoing.transfer);
      release(&outgoing);
    }
  }
  return true;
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
    writer_.write(pipe.place(outgoing.offer, outgoing.moved),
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
  if (!writer_.claims_ahead(pipe_piece_bytes)) return;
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
  constexpr unsigned patience = 512;  // polls, which take as long as several pieces do
  incoming.empty_polls = incoming.moved == before ? incoming.empty_polls + 1 : 0;
  if (incoming.offer.data != 0 && incoming.empty_polls == patience) copy_rest(incoming);
  // With the buffer in reach, this rank must not fall asleep before its patience ends.
  return incoming.moved != before || incoming.offer.data != 0;
}

void Rendezvous::copy_rest(Incoming& incoming) {
  const Offer& offer = incoming.offer;
  if (incoming.data != nullptr) {
    copy_data(offset_by(incoming.data, incoming.moved),
              memory_.map(offer.data, offer.bytes) + incoming.moved, offer.bytes - incoming.moved,
              offer.bytes >= streaming_bytes());
  }
  incoming.moved = offer.bytes;
  // A sender that has withdrawn meanwhile may have changed the buffer.
  if (answer_of(incoming).state.load() != stamp(offer, taken)) incoming.transfer = nullptr;
}

bool Rendezvous::progress() {
  bool advanced = !offered_.empty() && read_answers();
  const auto is_whole = [](const auto& item) { return item.moved == item.offer.bytes; };
  std::erase_if(filling_, [&](Outgoing* outgoing) {
    advanced |= fill(*outgoing);
    if (!is_whole(*outgoing)) return false;
    if (outgoing->offer.pipe != 0) {
      prepare_next(*outgoing);  // it ends when the receiver gives the pipe back
    } else {
      host_.completed(host_.context, outgoing->transfer);
      release(outgoing);
    }
    return true;
  });
  draining_.for_each([&](Incoming& incoming) { advanced |= drain(incoming); });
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
  if (seen % states == piped)
    map_pipe(outgoing->answer->pipe, outgoing->offer).filled.store(Pipe::abandoned);
  if (seen % states == taken && outgoing->offer.pipe != 0) {
    outgoing->pipe->filled.store(Pipe::abandoned);
    abandoned_pipe_ = outgoing->pipe;
  }
  if (seen % states == finished && outgoing->offer.pipe != 0) own_pipe_ = outgoing->answer->pipe;
  std::erase(filling_, outgoing);
  release(outgoing, seen % states == open);
}

void Rendezvous::cancel(const void* transfer) {
  const auto matches = [transfer](const auto& item) { return item.transfer == transfer; };
  if (Outgoing* offered = offered_.find(matches)) {
    withdraw(offered);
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

void Rendezvous::forget_peer(int peer) {
  const auto matches = [peer](const Incoming& item) { return item.peer == peer; };
  while (Incoming* incoming = awaiting_pipe_[peer].pop()) incoming_.release(incoming);
  while (Incoming* incoming = draining_.take(matches)) retire(incoming);
  if (Incoming* incoming = next_in_line_.take(matches)) retire(incoming);
}

}  // namespace stretto::detail
