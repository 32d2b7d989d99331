#pragma once

#include <deque>
#include <vector>

#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/engines/engine.hpp"
#include "collectives/messages/messenger.hpp"

namespace stretto::detail {

/// Walks a schedule over a communicator's messages, and stops wherever it has to wait. It runs any
/// collective. Steps on GPU buffers go through bounce buffers, and wait for their copies.
class ScheduleEngine final : public Engine, private TransferOwner {
 public:
  ScheduleEngine(Planner& planner, Messenger& messenger, Order order)
      : planner_(planner), messenger_(messenger), order_(order) {}

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override;
  void cancel() override;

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

  void begin(const Work& work);
  void add_message(const Work& work);
  /// Starts the messages that have been added. With `waits`, returns whether all have ended.
  bool post_messages(bool waits, bool& advanced);
  void end_wait();
  void compute(const Work& work);
  [[nodiscard]] std::byte* locate(const Work& work, const Region& region) const;
  [[nodiscard]] int device_of(const Work& work, const Region& region) const;

  Planner& planner_;
  Messenger& messenger_;
  Order order_;
  Shape shape_;
  const Schedule* schedule_ = nullptr;  // null between calls
  Cursor cursor_;
  BounceBuffer scratch_;
  std::byte* scratch_data_ = nullptr;
  std::deque<Message> messages_;  // since the last wait, and spare ones
  std::size_t added_ = 0;
  std::size_t posted_ = 0;
  std::uint64_t activity_seen_ = 0;
  std::vector<const void*> sources_;
};

}  // namespace stretto::detail
