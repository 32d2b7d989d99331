#pragma once

#include "collectives/communicator/lifecycle.hpp"
#include "collectives/messages/chunks.hpp"

namespace stretto::detail {

/// Of a user's message, once all of it has been received.
inline std::size_t message_bytes(const Arrival& arrival) {
  const MessageHeader& header = arrival.envelope.header;
  return header.chunk_bytes != 0 ? header.bytes : arrival.bytes;
}

/// A send, a receive, both at once, or a put to or a pull from a stream.
///
/// In host memory it ends with its last transfer. Chunks, and buffers that are elsewhere, need
/// turns.
class MessageOperation final : public Operation, Task, TransferOwner, Watched {
 public:
  /// The call has been checked.
  MessageOperation(Messenger& messenger, Lifecycle& lifecycle, const Call& call,
                   std::unique_ptr<Locations> its_locations);

  bool begin() override;
  void start(Lock& lock) override;
  Task& task() override { return *this; }
  void supervise(Clock::time_point now, bool is_waited_for) override;
  void reset_watchdog() override { watchdog_.reset(); }

 private:
  void matched(const Arrival& arrival, Transfer& receive) override;
  void transfer_ended() override;
  bool take_turn(Lock& lock, unsigned patience) override;
  [[nodiscard]] std::uint64_t progress_count() const override { return activity; }
  [[nodiscard]] std::optional<Awaited> awaited() const override;

  [[nodiscard]] Devices devices() const {
    return locations != nullptr ? locations->devices() : Devices();
  }
  [[nodiscard]] bool has_gpu() const { return locations != nullptr && locations->has_gpu(); }
  [[nodiscard]] bool is_copying() const {
    return (chunk_sender_ && chunk_sender_->is_copying()) ||
           (chunk_receiver_ && chunk_receiver_->is_copying());
  }
  void post_send();
  /// Says what is wrong with a message that has matched, or nothing.
  [[nodiscard]] std::string find_fault(const Arrival& arrival, const Transfer& receive) const;
  bool step(Lock& lock);
  void end(Lock& lock, bool has_failed);

  Messenger& messenger_;
  Lifecycle& lifecycle_;
  Call call_;
  int source_;
  int source_tag_;
  Transfer send_;
  Transfer receive_;
  Watchdog watchdog_;
  bool needs_turns_ = false;
  bool is_working_ = false;
  std::exception_ptr failure_to_begin_;

  std::unique_ptr<ChunkSender> chunk_sender_;
  std::unique_ptr<ChunkReceiver> chunk_receiver_;
  /// A message or a pull that a GPU has a part in passes through here whole, and so does a put.
  BounceBuffer bounce_;
  KeptArrival* awaiting_bounce_ = nullptr;
  std::size_t bounced_bytes_ = 0;  // that have yet to reach the output
};

}  // namespace stretto::detail
