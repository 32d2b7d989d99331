// Messages between GPU buffers on one host, which pass through the sender's relay. So neither rank
// ever touches the other's buffer, and one that fails need not wait for the other.
//
// The header proposes it. The receiver *answers* whether to go on, and the sender then *shows* each
// piece, which is answered in turn once it has been copied out. Until the first has, either may
// refuse, and the message goes in chunks through the host.
//
// Every method needs the fabric's lock. `advance` releases it while it starts a copy.
#pragma once

#include "collectives/devices/mover.hpp"
#include "collectives/devices/relay.hpp"
#include "collectives/messages/messenger.hpp"

namespace stretto::detail {

/// What both ends have.
class RelayedMessage {
 public:
  /// Whether a call's buffer on this device can take part.
  static bool suits(const Call& call, const void* buffer, int device);

  [[nodiscard]] bool is_refused() const { return state_ == State::refused; }
  [[nodiscard]] bool is_done() const { return state_ == State::done; }
  /// Nothing wakes the owner when that ends.
  [[nodiscard]] bool is_copying() const { return state_ == State::copying; }
  [[nodiscard]] bool is_pending() const { return shown_.is_pending || answered_.is_pending; }
  void cancel();

 protected:
  enum class State : std::uint8_t { starting, listening, copying, done, refused };

  struct Piece {
    BufferOwner owner;
    SharedBuffer relay;
    std::uint64_t bytes;  // as they travel. 0 refuses
  };

  /// `tag` is that of the chunks, and `bytes` the length in the caller's buffer.
  RelayedMessage(Messenger& messenger, TransferOwner& owner, const Call& call, int peer, int tag,
                 std::size_t bytes, int device, Conversion if_compressed);
  ~RelayedMessage() = default;

  void send(Transfer& transfer);
  void receive(Transfer& transfer) { messenger_.post_receive(transfer, Channel::chunks); }

  Messenger& messenger_;
  int device_;
  std::size_t shrinkage_;  // bytes in the buffer for each that travels
  std::size_t bytes_;      // as they travel
  std::size_t moved_ = 0;
  State state_ = State::starting;
  Piece piece_{};
  std::uint8_t goes_on_ = 0;
  Transfer shown_;
  Transfer answered_;
  // Before the mover, so that they last as long as its copies.
  std::optional<Relay> relay_;
  Mappings mappings_;
  std::shared_ptr<void> held_;
  Mover mover_;
};

class RelayedSend final : public RelayedMessage {
 public:
  RelayedSend(Messenger& messenger, TransferOwner& owner, const Call& call, int tag, int device);

  /// Once the data is ready. False if there was nothing to do.
  bool advance(Lock& lock, bool& is_working);

 private:
  void start_piece();

  const char* input_;
};

class RelayedReceive final : public RelayedMessage {
 public:
  RelayedReceive(Messenger& messenger, TransferOwner& owner, const Call& call, int device,
                 const Envelope& header);

  bool advance(Lock& lock, bool& is_working);

 private:
  /// False if the relay is out of reach.
  bool start_piece();
  void answer(bool goes_on);

  char* output_;
  bool suits_;
};

}  // namespace stretto::detail
