#pragma once

#include <deque>
#include <vector>

#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/engines/engine.hpp"
#include "collectives/messages/messenger.hpp"

namespace stretto::detail {

/// The scratch memory of one call at a time.
class CallScratch {
 public:
  std::byte* borrow(std::size_t bytes) { return bytes != 0 ? buffer_.reserve(bytes) : nullptr; }
  /// A little stays with the communicator, so that a short call need not go to the pool.
  void give_back() {
    if (buffer_.capacity() > 4 * kib) buffer_ = BounceBuffer();
  }

 private:
  BounceBuffer buffer_;
};

/// Walks a schedule over a communicator's messages, and stops wherever it has to wait. Steps on GPU
/// buffers go through bounce buffers, and wait for their copies. It is called as an Engine is.
class ScheduleWalker final : private TransferOwner {
 public:
  explicit ScheduleWalker(Messenger& messenger) : messenger_(messenger) {}

  /// Both must last until the walk has ended or been cancelled.
  void begin(const Schedule& schedule, std::byte* scratch) {
    cursor_ = Cursor(schedule);
    scratch_ = scratch;
  }
  /// The work gives the buffers, the arithmetic, and the signature that the messages carry.
  stretto_result advance(const Work& work);
  void list_awaited(std::vector<int>& ranks) const;
  void cancel();

 private:
  struct Message : Transfer {
    stretto_signature signature{};  // which it carries, or must carry
    bool is_send = false;
    /// For data on a GPU, which passes through here. A receive's then goes on to `target`.
    BounceBuffer bounce;
    void* target = nullptr;
  };

  void matched(const Arrival& arrival, Transfer& receive) override;
  void transfer_ended() override {}

  void add_message(const Work& work);
  /// Starts the messages that have been added. With `waits`, returns whether all have ended.
  bool post_messages(bool waits, bool& advanced);
  void end_wait();
  void use_count(const Work& work);
  void compute(const Work& work);
  [[nodiscard]] std::byte* locate(const Work& work, const Region& region) const;
  [[nodiscard]] int device_of(const Work& work, const Region& region) const;

  Messenger& messenger_;
  Cursor cursor_;
  std::byte* scratch_ = nullptr;
  std::deque<Message> messages_;  // since the last wait, and spare ones
  std::size_t added_ = 0;
  std::size_t posted_ = 0;
  std::uint64_t activity_seen_ = 0;
  std::vector<const void*> sources_;
};

}  // namespace stretto::detail
