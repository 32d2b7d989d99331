#include "transports/cclo/tagged_messages.hpp"

#include <algorithm>
#include <cstring>

#include "support/bytes.hpp"

namespace stretto::detail::fpga {
namespace {

// A packet that only returns credits is owed one itself, so returning them singly would never end.
// The last credit is kept for such a packet, or two ranks could both run out.
constexpr std::uint32_t credits_worth_a_packet = 2;
static_assert(packet_credits > credits_worth_a_packet);
constexpr std::size_t longest_message = 16 * mib;

[[noreturn]] void refuse_packet(int peer) {
  raise(ErrorCode::system, "rank {} sent a damaged packet", peer);
}

}  // namespace

TaggedMessages::TaggedMessages(Engine& engine)
    : engine_(engine),
      packet_memory_(engine.device().allocate(engine.piece_bytes(), Device::Use::data)),
      packet_(engine.piece_bytes()),
      peers_(engine.size()) {}

std::uint64_t TaggedMessages::send(int peer, std::uint32_t tag, Bytes head, Bytes body) {
  Peer& to = peers_[peer];
  Outgoing& message = to.outbox.emplace_back(Outgoing{tag, {}, head.size(), body});
  std::ranges::copy(head, message.head.begin());
  return ++to.queued;
}

EngineCall TaggedMessages::make_call(Opcode opcode, int peer, std::size_t bytes) const {
  EngineCall call = engine_.copy_call(packet_memory_->address(), packet_memory_->address(), bytes);
  call.opcode = opcode;
  call.peer = peer;
  call.tag = packet_tag;
  return call;
}

bool TaggedMessages::start_call() {
  prefers_receive_ = !prefers_receive_;
  return prefers_receive_ ? start_receive() || start_send() : start_send() || start_receive();
}

bool TaggedMessages::start_send() {
  for (std::size_t step = 0; step < peers_.size(); ++step) {
    last_peer_ = (last_peer_ + 1) % engine_.size();
    Peer& peer = peers_[last_peer_];
    const bool sends_message = !peer.outbox.empty() && peer.credits > 1;
    const bool returns_credits = peer.owed >= credits_worth_a_packet && peer.credits > 0;
    if (!sends_message && !returns_credits) continue;
    --peer.credits;
    in_flight_ = {last_peer_};
    Header header{.credits = std::exchange(peer.owed, 0)};
    const std::size_t bytes =
        round_up(sends_message ? pack(peer, header) : sizeof header, cclo::word_bytes);
    std::memcpy(packet_.data(), &header, sizeof header);
    packet_memory_->write(0, packet_.data(), bytes);
    engine_.start(make_call(Opcode::send, last_peer_, bytes));
    return true;
  }
  return false;
}

std::size_t TaggedMessages::pack(Peer& peer, Header& header) {
  Outgoing& message = peer.outbox.front();
  header.tag = message.tag;
  header.message_bytes = message.head_bytes + message.body.size();
  std::size_t bytes = sizeof header;
  const auto append = [&](const std::byte* source, std::size_t length) {
    copy_bytes(packet_.data() + std::exchange(bytes, bytes + length), source, length);
  };
  if (message.done == 0) append(message.head.data(), message.head_bytes);
  const std::size_t length = std::min(message.body.size() - message.done, packet_.size() - bytes);
  append(message.body.data() + message.done, length);
  message.done += length;
  in_flight_->ends_message = message.done == message.body.size();
  if (in_flight_->ends_message) peer.outbox.pop_front();
  return bytes;
}

bool TaggedMessages::start_receive() {
  const std::optional<Engine::Arrival> arrival = engine_.find_packet();
  if (!arrival) return false;
  if (arrival->bytes < sizeof(Header) || arrival->bytes > packet_.size()) {
    refuse_packet(arrival->peer);
  }
  in_flight_ = {arrival->peer, arrival->bytes};
  engine_.start(make_call(Opcode::recv, arrival->peer, arrival->bytes));
  return true;
}

std::optional<TaggedMessages::Message> TaggedMessages::finish_call() {
  if (!in_flight_) return std::nullopt;
  const InFlight call = *std::exchange(in_flight_, std::nullopt);
  if (call.received_bytes != 0) {
    engine_.count_received(call.peer);
    return unpack(call.peer, call.received_bytes);
  }
  engine_.count_sent(call.peer);
  if (call.ends_message) ++peers_[call.peer].sent;
  return std::nullopt;
}

std::optional<TaggedMessages::Message> TaggedMessages::unpack(int source, std::size_t bytes) {
  Peer& peer = peers_[source];
  packet_memory_->read(0, packet_.data(), bytes);
  Header header;
  std::memcpy(&header, packet_.data(), sizeof header);
  peer.credits += header.credits;
  ++peer.owed;
  if (header.message_bytes == 0) return std::nullopt;
  std::vector<std::byte>& incoming = peer.incoming;
  if (header.message_bytes > longest_message || incoming.size() >= header.message_bytes)
    refuse_packet(source);
  // The last packet is padded.
  bytes = std::min<std::size_t>(bytes - sizeof header, header.message_bytes - incoming.size());
  const std::byte* first = packet_.data() + sizeof header;
  incoming.insert(incoming.end(), first, first + bytes);
  if (incoming.size() < header.message_bytes) return std::nullopt;
  return Message{source, header.tag, std::exchange(incoming, {})};
}

}  // namespace stretto::detail::fpga
