// The porter's messages. Unlike a request, it advances nothing else on the fabric, and so never
// runs a program's continuation or another call's GPU copies.
#pragma once

#include <deque>
#include <optional>

#include "collectives/messages/messenger.hpp"

namespace stretto::detail::enqueued {

/// Every method takes the fabric's lock.
class Courier final : private TransferOwner {
 public:
  explicit Courier(Messenger& messenger) : messenger_(messenger), fabric_(messenger.fabric()) {}

  void send(int peer, int tag, const void* data, std::size_t bytes) {
    const Lock lock = fabric_.lock();
    if (messenger_.monitor().has_failed()) return;
    messenger_.post_send(transfers_.emplace_back(owner(), peer, tag, data, bytes),
                         {.header = messenger_.plain_header()});
    fabric_.settle();
  }

  void receive(int peer, int tag, void* data, std::size_t bytes) {
    const Lock lock = fabric_.lock();
    if (messenger_.monitor().has_failed()) return;
    messenger_.post_receive(transfers_.emplace_back(owner(), peer, tag, data, bytes),
                            Channel::user);
    fabric_.settle();
  }

  /// Takes in what has come, notices too. Returns a peer with which a message has not ended.
  std::optional<int> poll() {
    const Lock lock = fabric_.lock();
    fabric_.take_in_notices();
    while (!transfers_.empty() && !transfers_.front().is_pending) transfers_.pop_front();
    return transfers_.empty() ? std::nullopt : std::optional(transfers_.front().peer);
  }

  /// Grows whenever something moves.
  [[nodiscard]] std::uint64_t progress_count() const {
    const Lock lock = fabric_.lock();
    return activity;
  }

  void cancel() {
    const Lock lock = fabric_.lock();
    for (Transfer& transfer : transfers_) messenger_.cancel(transfer);
    transfers_.clear();
  }

 private:
  TransferOwner* owner() { return this; }

  // Equal signatures make for equal lengths.
  void matched(const Arrival& arrival, Transfer& receive) override {
    if (arrival.bytes == receive.bytes) return fabric_.deliver(arrival, receive);
    fabric_.drop(arrival);
    messenger_.monitor().fail(
        ErrorCode::mismatch, fmt::format("rank {} has cut a call into other pieces", receive.peer));
  }
  void transfer_ended() override {}

  Messenger& messenger_;
  Fabric& fabric_;
  std::deque<Transfer> transfers_;
};

}  // namespace stretto::detail::enqueued
