// Each rank has one ring of cells that all its peers write to, so memory is linear in the ranks.
// A sender takes a ticket, fills that ticket's cell and stamps it. The owner reads in ticket order.
#pragma once

#include <utility>
#include <vector>

#include "transports/common/control.hpp"
#include "transports/common/handoff.hpp"

namespace stretto::detail {

class Inbox {
 public:
  Inbox(Control control, int index)
      : control_(control), index_(index), known_read_(static_cast<std::size_t>(control.size())) {}

  /// False if the peer's ring is full.
  bool try_send(int peer, const stretto_envelope& envelope, const void* payload, std::size_t bytes,
                bool is_offer) {
    RankControl& target = control_.rank(peer);
    std::atomic<std::uint64_t>& claim = control_.rank(index_).claim;
    std::uint64_t ticket = target.tickets_taken.load(std::memory_order_relaxed);
    if (is_hurried(bytes)) prefetch_to_write(&control_.cell(peer, ticket), 2 * cache_line);
    do {
      if (ticket >= known_read_[peer] + inbox_cells) {
        known_read_[peer] = target.tickets_read.load(std::memory_order_acquire);
        if (ticket >= known_read_[peer] + inbox_cells) {
          claim.store(0, std::memory_order_release);
          return false;
        }
      }
      claim.store(claim_on(peer, ticket), std::memory_order_release);
    } while (!target.tickets_taken.compare_exchange_weak(ticket, ticket + 1));

    Cell& cell = control_.cell(peer, ticket);
    handoff_.write(cell.payload.data(), payload, bytes);
    cell.sender = index_;
    cell.bytes = static_cast<std::uint16_t>(bytes);
    cell.is_offer = static_cast<std::uint16_t>(is_offer);
    cell.envelope = envelope;
    cell.stamp.store(ticket + 1, std::memory_order_release);
    claim.store(0, std::memory_order_release);
    control_.ring(peer);
    prepare_next(cell, control_.cell(peer, ticket + 1), bytes);
    return true;
  }

  /// The next message, or null.
  [[nodiscard]] const Cell* peek() {
    const Cell& cell = control_.cell(index_, read_);
    if (was_hurried_) __builtin_prefetch(&cell.payload[payload_in_first_line]);
    if (cell.stamp.load(std::memory_order_acquire) != read_ + 1) return nullptr;
    was_hurried_ = is_hurried(cell.bytes);
    // They travel while the message is being matched.
    for (std::size_t offset = payload_in_first_line;
         offset < std::min<std::size_t>(cell.bytes, kib); offset += cache_line) {
      __builtin_prefetch(&cell.payload[offset]);
    }
    return &cell;
  }

  void pop() { control_.rank(index_).tickets_read.store(++read_, std::memory_order_release); }

  [[nodiscard]] std::uint64_t tickets_read() const { return read_; }
  [[nodiscard]] std::uint64_t tickets_taken() const {
    return control_.rank(index_).tickets_taken.load();
  }

  /// Steps over a cell whose sender died while filling it.
  template <class IsDead>
  bool skip_abandoned(IsDead is_dead) {
    if (read_ == tickets_taken()) return false;
    for (int peer = 0; peer < control_.size(); ++peer) {
      if (control_.rank(peer).claim.load() == claim_on(index_, read_) && !is_dead(peer))
        return false;
    }
    if (peek() != nullptr) return false;
    pop();
    return true;
  }

 private:
  static constexpr std::size_t payload_in_first_line = cache_line - offsetof(Cell, payload);

  static std::uint64_t claim_on(int peer, std::uint64_t ticket) {
    return ticket << 24U | static_cast<std::uint64_t>(peer + 1);
  }

  /// Whether a cell's first two lines travel together, and start before the ticket is taken.
  static bool is_hurried(std::size_t bytes) { return bytes <= 8 * cache_line && has_mesh(); }

  // The next message is likely as long. Its first line stays with the reader, who polls it, and
  // lines that it will stream past the cache must not be in it. A long one is prepared only while
  // no other sender comes between.
  void prepare_next(const Cell& sent, const Cell& next, std::size_t bytes) {
    const bool was_foreseen = std::exchange(foreseen_, &next) == &sent;
    if (!was_foreseen || !handoff_.claims_ahead(bytes))
      bytes = bytes < 2 * long_copy_bytes ? std::min(bytes, long_copy_bytes) : 0;
    if (bytes > payload_in_first_line)
      prefetch_to_write(&next.payload[payload_in_first_line], bytes - payload_in_first_line);
  }

  Control control_;
  int index_;
  Handoff handoff_;
  const Cell* foreseen_ = nullptr;
  bool was_hurried_ = false;  // the last message that was read
  std::uint64_t read_ = 0;
  std::vector<std::uint64_t> known_read_;  // spares a look at the peer's counter for most sends
};

}  // namespace stretto::detail
