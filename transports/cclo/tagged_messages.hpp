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
#include <map>
#include <span>
#include <vector>

#include "transports/cclo/engine.hpp"

namespace stretto::detail::fpga {

class TaggedMessages {
 public:
  using Bytes = std::span<const std::byte>;

  /// A message with a tag from here up is a control message, which is stored as it comes. The
  /// others need a receive from `expect`.
  static constexpr std::uint32_t first_control_tag = std::uint32_t{1} << 31;
  static constexpr std::size_t longest_head = 80;

  struct Control {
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

  enum class Receipt : std::uint8_t { awaited, begun, received, cancelled };
  std::uint64_t expect(int peer, std::uint32_t tag, std::span<std::byte> room);
  /// Forgets a receive that has ended.
  Receipt test(std::uint64_t id);
  /// Has no effect on a receive that has begun.
  void cancel(std::uint64_t id);

  /// Nothing more is sent to the peer or taken from it.
  void sever(int peer);
  [[nodiscard]] bool is_severed(int peer) const { return peers_[peer].is_severed; }

  /// Starts to move a packet. The engine must be idle. False if there is nothing to do.
  bool start_call();
  /// Completes the last call, if it was one of these, and returns the control message that it
  /// ended.
  std::optional<Control> finish_call();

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

  struct Expected {
    int peer;
    std::uint32_t tag;
    std::span<std::byte> room;
    Receipt receipt = Receipt::awaited;
  };

  struct Peer {
    std::deque<Outgoing> outbox;
    std::uint64_t queued = 0;
    std::uint64_t sent = 0;
    std::uint32_t credits = packet_credits;
    std::uint32_t owed = 0;
    bool is_severed = false;

    // The message that is coming in.
    std::size_t received = 0;
    std::vector<std::byte> control;
    Expected* expected = nullptr;
  };

  struct InFlight {
    int peer;
    std::uint32_t received_bytes = 0;  // none for a send
    bool ends_message = false;
  };

  bool start_send();
  bool start_receive();
  std::size_t pack(Peer& peer, Header& header);
  std::optional<Control> unpack(int source, std::size_t bytes);
  std::span<std::byte> room_for(int source, const Header& header);
  [[nodiscard]] EngineCall make_call(Opcode opcode, int peer, std::size_t bytes) const;

  Engine& engine_;
  std::shared_ptr<CardMemory> packet_memory_;
  std::vector<std::byte> packet_;
  std::vector<Peer> peers_;
  std::map<std::uint64_t, Expected> expected_;
  std::uint64_t last_expected_ = 0;
  std::optional<InFlight> in_flight_;
  int last_peer_ = 0;
  bool prefers_receive_ = false;
};

}  // namespace stretto::detail::fpga
