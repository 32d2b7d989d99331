// Tagged messages of any length, over an engine whose recv hangs unless it names the very next
// message and its length.
//
// A message travels as packets of one receive buffer each, with its tag in their headers. A packet
// is received only once the host has seen it in the receive table, and sent only against a credit
// for a buffer at its peer. So no call that is made here waits for another host.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "transports/cclo/engine.hpp"

namespace stretto::detail::fpga {

class TaggedMessages {
 public:
  using Bytes = std::span<const std::byte>;

  static constexpr std::size_t longest_head = 80;

  struct Message {
    int peer;
    std::uint32_t tag;
    std::vector<std::byte> bytes;
  };

  explicit TaggedMessages(Engine& engine);

  /// The head is copied, and the body must last until it has been sent. Returns a ticket for
  /// `has_sent`.
  std::uint64_t send(int peer, std::uint32_t tag, Bytes head, Bytes body = {});
  [[nodiscard]] bool has_sent(int peer, std::uint64_t ticket) const {
    return peers_[peer].sent >= ticket;
  }

  /// Starts to move a packet. The engine must be idle. False if there is nothing to do.
  bool start_call();
  /// Completes the last call, if it was one of these, and returns the message that it
  /// ended.
  std::optional<Message> finish_call();

 private:
  struct Header {
    std::uint32_t tag = 0;
    std::uint32_t credits = 0;
    std::uint64_t message_bytes = 0;  // none in a packet that only returns credits
  };

  struct Outgoing {
    std::uint32_t tag;
    std::array<std::byte, longest_head> head;
    std::size_t head_bytes;
    Bytes body;
    std::size_t done = 0;  // of the body
  };

  struct Peer {
    std::deque<Outgoing> outbox;
    std::uint64_t queued = 0;
    std::uint64_t sent = 0;
    std::uint32_t credits = packet_credits;
    std::uint32_t owed = 0;           // credits that this rank has yet to return
    std::vector<std::byte> incoming;  // the part of a message that has come
  };

  struct InFlight {
    int peer;
    std::uint32_t received_bytes = 0;  // none for a send
    bool ends_message = false;
  };

  bool start_send();
  bool start_receive();
  std::size_t pack(Peer& peer, Header& header);
  std::optional<Message> unpack(int source, std::size_t bytes);
  [[nodiscard]] EngineCall make_call(Opcode opcode, int peer, std::size_t bytes) const;

  Engine& engine_;
  std::shared_ptr<CardMemory> packet_memory_;
  std::vector<std::byte> packet_;
  std::vector<Peer> peers_;
  std::optional<InFlight> in_flight_;
  int last_peer_ = 0;
  bool prefers_receive_ = false;
};

}  // namespace stretto::detail::fpga
