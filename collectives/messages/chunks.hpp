// Messages that go a chunk at a time: compressed ones, those that a GPU sends, and those too long
// for a receiver to hold whole. A header is matched like any message, and gives the length and a
// tag for the chunks. So the message keeps its place in the order while its data is not ready.
// Between GPUs of one host, the data is relayed instead if both ranks can.
//
// Every method needs the fabric's lock. `advance` releases it while it converts or copies.
#pragma once

#include <vector>

#include "collectives/devices/conveyors.hpp"
#include "collectives/messages/relaying.hpp"

namespace stretto::detail {

/// A longer message goes in chunks of this length.
inline constexpr std::size_t longest_message_bytes = 16 * mib;

class ChunkSender {
 public:
  /// `follows_gpu` says that the data is not ready yet, even if it is on the host.
  ChunkSender(Messenger& messenger, TransferOwner& owner, const Call& call, int device,
              bool follows_gpu);

  [[nodiscard]] MessageHeader header() const;
  [[nodiscard]] bool may_be_relayed() const { return relayed_ != nullptr; }
  /// Starts what it can once the data is ready. False if there was nothing to do.
  bool advance(Lock& lock, bool& is_working);
  /// Starts all chunks if they can be sent from where they lie, so that the receiver can finish
  /// alone.
  void start_plain_chunks();
  [[nodiscard]] bool has_started_all() const { return next_ == chunk_count_; }
  [[nodiscard]] bool is_pending() const;
  [[nodiscard]] bool is_copying() const { return relayed_ && relayed_->is_copying(); }
  void cancel();

 private:
  void post(Transfer& chunk, const void* data);

  Messenger& messenger_;
  TransferOwner& owner_;
  int peer_;
  int tag_;
  bool is_plain_;
  Cut cut_;
  PieceReader reader_;
  std::size_t chunk_count_;
  std::size_t next_ = 0;
  std::vector<Transfer> chunks_;  // all of them if plain, and otherwise one at a time
  std::unique_ptr<RelayedSend> relayed_;
};

class ChunkReceiver {
 public:
  ChunkReceiver(Messenger& messenger, TransferOwner& owner, const Call& call, int device,
                const Envelope& header);

  bool advance(Lock& lock, bool& is_working);
  [[nodiscard]] bool is_done() const { return closed_ == chunk_count_; }
  [[nodiscard]] bool is_pending() const {
    return chunk_.is_pending || (relayed_ && relayed_->is_pending());
  }
  [[nodiscard]] bool is_copying() const { return relayed_ && relayed_->is_copying(); }
  void cancel();

 private:
  Messenger& messenger_;
  Cut cut_;
  PieceWriter writer_;
  std::size_t chunk_count_;
  std::size_t opened_ = 0;
  std::size_t closed_ = 0;
  Transfer chunk_;
  std::unique_ptr<RelayedReceive> relayed_;
};

}  // namespace stretto::detail
