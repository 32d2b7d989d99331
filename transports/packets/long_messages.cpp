#include "transports/packets/long_messages.hpp"

#include <algorithm>

namespace stretto::detail {
namespace {

using Outcome = Network::Outcome;

// Enough to keep the network busy, and few enough that other frames do not wait long behind them.
constexpr std::size_t most_queued_pieces = 2;
constexpr int most_pieces_a_turn = 16;

constexpr std::size_t longest_bulk_request = 64 * mib;  // MPI counts in ints
constexpr std::uint32_t bulk_tags = 32767;              // all that every MPI offers
// From one peer. Every turn tests them all, and MPI searches them for every message.
constexpr int most_bulk_receives = 16;

}  // namespace

std::uint64_t LongMessages::add(const Message& message) {
  messages_.emplace(++last_id_, message);
  return ids_[message.transfer] = last_id_;
}

LongMessages::Message* LongMessages::find(std::uint64_t id, int peer) {
  const auto entry = messages_.find(id);
  if (entry == messages_.end()) return nullptr;
  if (entry->second.peer != peer) refuse_frame();
  return &entry->second;
}

std::uint64_t LongMessages::forget(void* transfer) {
  const auto entry = ids_.extract(transfer);
  if (!entry) return 0;
  const std::uint64_t id = entry.mapped();
  const int peer = messages_.extract(id).mapped().peer;
  sending_pieces_.erase({peer, id});
  awaiting_bulk_.erase({peer, id});
  return id;
}

void LongMessages::count_done(Message& message, std::size_t bytes) {
  message.done += bytes;
  if (message.done < message.bytes) return;
  void* transfer = message.transfer;
  forget(transfer);
  host_.completed(host_.context, transfer);
}

void LongMessages::offer(int peer, const stretto_envelope& envelope, const void* data,
                         std::size_t bytes, void* transfer) {
  const std::uint64_t id =
      add({peer, transfer, static_cast<std::byte*>(const_cast<void*>(data)), bytes});
  outbox_.post(peer,
               {.kind = Frame::Kind::offer, .send_id = id, .bytes = bytes, .envelope = envelope});
}

void LongMessages::accept(const Frame& offer, void* data, void* transfer) {
  const int peer = offer.source;
  const std::uint64_t id =
      add({peer, transfer, static_cast<std::byte*>(data), offer.bytes, offer.send_id});
  if (receives_in_bulk_) {
    awaiting_bulk_.emplace(peer, id);
    ask_for_bulk(peer);
  } else {
    outbox_.post(peer, {.kind = Frame::Kind::accept,
                        .send_id = offer.send_id,
                        .receive_id = id,
                        .bytes = offer.bytes});
  }
}

void LongMessages::on_accept(const Frame& frame) {
  const int peer = frame.source;
  Message* message = find(frame.send_id, peer);
  if (message == nullptr) {
    if (frame.bulk_tag != 0)
      outbox_.post(peer, {.kind = Frame::Kind::withdrawn, .receive_id = frame.receive_id});
    return;
  }
  if (frame.bytes > message->bytes - message->started) refuse_frame();
  if (frame.bulk_tag == 0) {
    message->peers_id = frame.receive_id;
    sending_pieces_.emplace(peer, frame.send_id);
    return;
  }
  const Network::Handle handle =
      network_.start_bulk_send(peer, frame.bulk_tag, message->data + message->started, frame.bytes);
  message->started += frame.bytes;
  bulk_requests_.push_back({frame.send_id, peer, false, frame.bulk_tag, frame.bytes, handle});
}

bool LongMessages::advance() {
  bool advanced = !bulk_requests_.empty() && finish_bulk_requests();
  for (auto next = sending_pieces_.begin(); next != sending_pieces_.end();) {
    const int peer = next->first;
    advanced |= send_pieces(peer);
    next = sending_pieces_.lower_bound({peer + 1, 0});
  }
  return advanced;
}

bool LongMessages::send_pieces(int peer) {
  int pieces = 0;
  for (; pieces < most_pieces_a_turn && outbox_.queued_for(peer) < most_queued_pieces; ++pieces) {
    const auto oldest = sending_pieces_.lower_bound({peer, 0});
    if (oldest == sending_pieces_.end() || oldest->first != peer) break;
    Message& message = messages_.at(oldest->second);
    const std::size_t bytes = std::min(piece_bytes_, message.bytes - message.done);
    // The outbox completes the send along with its last piece.
    void* transfer = message.done + bytes == message.bytes ? message.transfer : nullptr;
    const stretto_result result =
        outbox_.post(peer, {.kind = Frame::Kind::piece, .receive_id = message.peers_id},
                     message.data + message.done, bytes, transfer);
    if (result == STRETTO_DONE) {
      count_done(message, bytes);
    } else {
      forget(message.transfer);
    }
  }
  return pieces != 0;
}

void LongMessages::on_piece(const Frame& frame, const void* payload, std::size_t bytes) {
  Message* message = find(frame.receive_id, frame.source);
  if (message == nullptr) return;
  if (bytes > message->bytes - message->done) refuse_frame();
  copy_bytes(message->data + message->done, payload, bytes);
  count_done(*message, bytes);
}

void LongMessages::ask_for_bulk(int peer) {
  while (bulk_receives_[peer] < most_bulk_receives) {
    const auto oldest = awaiting_bulk_.lower_bound({peer, 0});
    if (oldest == awaiting_bulk_.end() || oldest->first != peer) return;
    const std::uint64_t id = awaiting_bulk_.extract(oldest).value().second;
    Message& message = messages_.at(id);
    const std::size_t bytes = std::min(longest_bulk_request, message.bytes - message.started);
    const std::uint32_t tag = last_bulk_tag_ = last_bulk_tag_ % bulk_tags + 1;
    const Network::Handle handle =
        network_.start_bulk_receive(peer, tag, message.data + message.started, bytes);
    bulk_requests_.push_back({id, peer, true, tag, bytes, handle});
    ++bulk_receives_[peer];
    message.started += bytes;
    if (message.started < message.bytes) awaiting_bulk_.emplace(peer, id);
    outbox_.post(peer, {.kind = Frame::Kind::accept,
                        .bulk_tag = tag,
                        .send_id = message.peers_id,
                        .receive_id = id,
                        .bytes = bytes});
  }
}

void LongMessages::on_withdrawn(const Frame& frame) {
  for (BulkRequest& request : bulk_requests_) {
    if (request.is_receive && request.id == frame.receive_id && !has_ended(request))
      network_.cancel_receive(request.handle);
  }
}

bool LongMessages::has_ended(BulkRequest& request) {
  if (request.outcome == Outcome::pending) request.outcome = network_.test(request.handle);
  return request.outcome != Outcome::pending;
}

bool LongMessages::finish_bulk_requests() {
  bool advanced = false;
  for (std::size_t index = 0; index < bulk_requests_.size();) {
    if (!has_ended(bulk_requests_[index])) {
      ++index;
      continue;
    }
    std::swap(bulk_requests_[index], bulk_requests_.back());
    const BulkRequest request = std::move(bulk_requests_.back());
    bulk_requests_.pop_back();
    // A message that has failed never completes. The library cancels it when it hears why.
    Message* message = find(request.id, request.peer);
    if (message != nullptr && request.outcome == Outcome::done) count_done(*message, request.bytes);
    if (request.is_receive) {
      --bulk_receives_[request.peer];
      ask_for_bulk(request.peer);
    }
    advanced = true;
  }
  return advanced;
}

// The sender may yet act on the acceptance, and would then wait for ever for a receive.
void LongMessages::receive_into_sink(BulkRequest& request) {
  request.handle = network_.start_bulk_receive(request.peer, request.tag,
                                               request.sink.reserve(request.bytes), request.bytes);
  request.outcome = Outcome::pending;
}

}  // namespace stretto::detail
