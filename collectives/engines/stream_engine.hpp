#pragma once

#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/engines/engine.hpp"
#include "collectives/messages/messenger.hpp"

namespace stretto::detail {

/// A reduction from a stream: pulls the operand, passes on a plain reduction of it, and pushes the
/// result if that goes to a stream too. Peers cannot tell it from a plain one.
class StreamEngine final : public Engine, private TransferOwner {
 public:
  StreamEngine(Planner& planner, Messenger& messenger) : planner_(planner), messenger_(messenger) {}

  stretto_result advance(Work& work) override;
  void list_awaited(std::vector<int>& ranks) const override { reduction_.list_awaited(ranks); }
  void cancel() override;

 private:
  enum class Phase : std::uint8_t { idle, pulling, reducing, pushing };

  void matched(const Arrival& /*arrival*/, Transfer& /*receive*/) override {}
  void transfer_ended() override {}
  [[nodiscard]] bool is_transferring() const;

  Planner& planner_;
  Messenger& messenger_;
  Phase phase_ = Phase::idle;
  BounceBuffer operand_;
  Transfer transfer_;
  Subwork reduction_;
};

}  // namespace stretto::detail
