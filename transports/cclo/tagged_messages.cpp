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
constexpr std::size_t longest_control = 16 * mib;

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
  if (!to.is_severed) {
    Outgoing& message = to.outbox.emplace_back(Outgoing{tag, {}, head.size(), body});
    std::ranges::copy(head, message.head.begin());
  }
  return ++to.queued;
}

std::uint64_t TaggedMessages::expect(int peer, std::uint32_t tag, std::span<std::byte> room) {
  const Receipt receipt = is_severed(peer) ? Receipt::cancelled : Receipt::awaited;
  expected_.emplace(++last_expected_, Expected{peer, tag, room, receipt});
  return last_expected_;
}

TaggedMessages::Receipt TaggedMessages::test(std::uint64_t id) {
  const Receipt receipt = expected_.at(id).receipt;
  if (receipt >= Receipt::received) expected_.erase(id);
  return receipt;
}

void TaggedMessages::cancel(std::uint64_t id) {
  Receipt& receipt = expected_.at(id).receipt;
  if (receipt == Receipt::awaited) receipt = Receipt::cancelled;
}

void TaggedMessages::sever(int peer) {
  peers_[peer].is_severed = true;
  peers_[peer].outbox.clear();
  for (auto& [id, one] : expected_) {
    if (one.peer == peer && one.receipt != Receipt::received) one.receipt = Receipt::cancelled;
  }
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

std::optional<TaggedMessages::Control> TaggedMessages::finish_call() {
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

std::span<std::byte> TaggedMessages::room_for(int source, const Header& header) {
  Peer& peer = peers_[source];
  if (header.tag >= first_control_tag) {
    if (header.message_bytes > longest_control) refuse_packet(source);
    peer.control.resize(header.message_bytes);
    return peer.control;
  }
  if (peer.received == 0) {
    const auto match = std::ranges::find_if(expected_, [&](const auto& entry) {
      const Expected& one = entry.second;
      return one.peer == source && one.tag == header.tag && one.receipt == Receipt::awaited;
    });
    peer.expected = match != expected_.end() ? &match->second : nullptr;
  }
  if (peer.expected == nullptr) return {};
  if (peer.expected->room.size() < header.message_bytes) refuse_packet(source);
  peer.expected->receipt = Receipt::begun;
  return peer.expected->room;
}

std::optional<TaggedMessages::Control> TaggedMessages::unpack(int source, std::size_t bytes) {
  Peer& peer = peers_[source];
  packet_memory_->read(0, packet_.data(), bytes);
  Header header;
  std::memcpy(&header, packet_.data(), sizeof header);
  peer.credits += header.credits;
  ++peer.owed;
  if (header.message_bytes == 0 || peer.is_severed) return std::nullopt;
  if (peer.received >= header.message_bytes) refuse_packet(source);
  bytes = std::min<std::size_t>(bytes - sizeof header,
                                header.message_bytes - peer.received);  // less padding

  const std::span<std::byte> room = room_for(source, header);
  if (!room.empty()) std::memcpy(&room[peer.received], &packet_[sizeof header], bytes);
  peer.received += bytes;
  if (peer.received < header.message_bytes) return std::nullopt;
  peer.received = 0;
  if (header.tag >= first_control_tag) return Control{source, header.tag, std::move(peer.control)};
  if (Expected* expected = std::exchange(peer.expected, nullptr)) {
    expected->receipt = Receipt::received;
  }
  return std::nullopt;
}

}  // namespace stretto::detail::fpga
