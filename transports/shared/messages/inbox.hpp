// Each rank has one ring of cells that all its peers write to, so memory is linear in the ranks.
// A sender takes a ticket, fills that ticket's cell and stamps it. The owner reads in ticket order.
//
// A sender may be stopped or killed between its ticket and its stamp. The owner then sets that cell
// aside and reads on, and voids the later tickets that would land on it.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "transports/shared/adaptive_copy.hpp"
#include "transports/shared/control.hpp"

namespace stretto::detail {

inline constexpr std::size_t payload_in_first_line = cache_line - offsetof(Cell, payload);

/// Whether a cell's first two lines should be asked for together, and as early as can be.
inline bool is_hurried(std::size_t bytes) { return is_intel_server() && bytes <= 8 * cache_line; }

/// One rank's way into all inboxes.
class InboxWriter {
 public:
  InboxWriter(Control control, int index)
      : control_(control), index_(index), peers_(static_cast<std::size_t>(control.size())) {}

  /// False if the peer's ring is full.
  [[gnu::always_inline]] bool try_send(int peer, const stretto_envelope& envelope,
                                       const void* payload, std::size_t bytes, bool is_offer) {
    RankControl& target = control_.rank(peer);
    Peer& known = peers_[peer];
    std::uint64_t ticket = target.tickets_taken.load(std::memory_order_relaxed);
    if (is_hurried(bytes)) prefetch_to_write(&control_.cell(peer, ticket), 2 * cache_line);
    while (true) {
      if (ticket >= known.read + inbox_cells) {
        known.read = target.tickets_read.load(std::memory_order_acquire);
        if (ticket >= known.read + inbox_cells) return false;
      }
      // Before the ticket is taken: afterwards the owner might set this very one aside.
      const bool is_void =
          ticket < target.void_below[ticket % inbox_cells].load(std::memory_order_relaxed);
      if (!target.tickets_taken.compare_exchange_weak(ticket, ticket + 1)) continue;
      if (!is_void) break;
      ++ticket;
    }
    Cell& cell = control_.cell(peer, ticket);
    writer_.write(cell.payload.data(), payload, bytes);
    cell.label = {index_, static_cast<std::uint16_t>(bytes), static_cast<std::uint16_t>(is_offer),
                  envelope};
    cell.stamp.store(ticket + 1, std::memory_order_release);
    known.sent_below = ticket + 1;
    control_.ring(peer);
    if (bytes > payload_in_first_line) prepare_next(cell, control_.cell(peer, ticket + 1), bytes);
    return true;
  }

  /// All of this rank's tickets at `peer` are below it.
  [[nodiscard]] std::uint64_t sent_below(int peer) const { return peers_[peer].sent_below; }

 private:
  struct Peer {
    std::uint64_t read = 0;  // spares most sends a look at the peer's counter
    std::uint64_t sent_below = 0;
  };

  // The next message is likely as long, so its lines are claimed now. Not the first line, which the
  // reader polls, nor lines that a long write may stream past the cache. A long one is prepared
  // only while no other sender comes between.
  void prepare_next(const Cell& sent, const Cell& next, std::size_t bytes) {
    const bool was_foreseen = std::exchange(foreseen_, &next) == &sent;
    if (!was_foreseen || !writer_.claims_ahead(bytes))
      bytes = bytes < 2 * long_copy_bytes ? std::min(bytes, long_copy_bytes) : 0;
    if (bytes > payload_in_first_line)
      prefetch_to_write(&next.payload[payload_in_first_line], bytes - payload_in_first_line);
  }

  Control control_;
  int index_;
  AdaptiveCopy writer_;
  const Cell* foreseen_ = nullptr;
  std::vector<Peer> peers_;
};

/// The owner's end.
class InboxReader {
 public:
  InboxReader(Control control, int index)
      : own_(control.rank(index)), cells_(&control.cell(index, 0)) {}

  /// The next message, or null. Each sender's come in their order.
  [[nodiscard]] const Cell* peek() {
    if (aside_ != 0 || voided_ != 0) return peek_among_gaps();
    const Cell& cell = cells_[read_ % inbox_cells];
    if (was_hurried_) __builtin_prefetch(&cell.payload[payload_in_first_line]);
    if (!is_stamped(read_)) return nullptr;
    was_hurried_ = is_hurried(cell.label.bytes);
    // They travel while the message is being matched.
    for (std::size_t offset = payload_in_first_line;
         offset < std::min<std::size_t>(cell.label.bytes, kib); offset += cache_line) {
      __builtin_prefetch(&cell.payload[offset]);
    }
    return &cell;
  }

  /// Gives back the cell that `peek` returned.
  void pop(const Cell* cell) {
    if (aside_ != 0 && (aside_ & bit_of(cell - cells_)) != 0) {
      aside_ &= ~bit_of(cell - cells_);
    } else {
      move_on();
    }
  }

  /// Stops waiting for senders that have a ticket and have not used it. Their messages are still
  /// read if they come. This slows senders, so it is for a rank that has waited.
  void set_aside_unfinished() {
    while (true) {
      pass_void_tickets();
      if ((voided_ & bit_of(read_)) != 0 || read_ >= tickets_taken() || is_stamped(read_)) return;
      aside_ |= bit_of(read_);
      aside_tickets_[read_ % inbox_cells] = read_;
      pass_cell_aside();
    }
  }

  [[nodiscard]] std::uint64_t tickets_taken() const { return own_.tickets_taken.load(); }
  /// Whether every message that is complete and has a lower ticket has been read.
  [[nodiscard]] bool has_read_below(std::uint64_t ticket) const {
    return read_ >= ticket && first_stamped_aside() == nullptr;
  }

 private:
  static_assert(inbox_cells <= 64);
  static std::uint64_t bit_of(std::uint64_t ticket) {
    return std::uint64_t{1} << ticket % inbox_cells;
  }

  [[nodiscard]] bool is_stamped(std::uint64_t ticket) const {
    return cells_[ticket % inbox_cells].stamp.load(std::memory_order_acquire) == ticket + 1;
  }

  void move_on() { own_.tickets_read.store(++read_, std::memory_order_release); }

  /// Moves past a ticket whose cell is aside, so the cell's next ticket is void.
  void pass_cell_aside() {
    voided_ |= bit_of(read_);
    own_.void_below[read_ % inbox_cells].store(read_ + inbox_cells + 1, std::memory_order_relaxed);
    move_on();
  }

  void pass_void_tickets() {
    while ((voided_ & bit_of(read_)) != 0 && read_ < tickets_taken()) {
      voided_ &= ~bit_of(read_);
      (aside_ & bit_of(read_)) != 0 ? pass_cell_aside() : move_on();
    }
  }

  // A sender stamps one cell before it takes its next ticket. So once a stamp has been seen, a look
  // at the cells aside finds any earlier message of that sender.
  [[nodiscard]] const Cell* first_stamped_aside(std::uint64_t below = UINT64_MAX) const {
    for (std::uint64_t cells = aside_; cells != 0; cells &= cells - 1) {
      const std::uint64_t ticket = aside_tickets_[std::countr_zero(cells)];
      if (ticket >= below || !is_stamped(ticket)) continue;
      const Cell* earlier = first_stamped_aside(ticket);
      return earlier != nullptr ? earlier : &cells_[ticket % inbox_cells];
    }
    return nullptr;
  }

  [[gnu::cold, gnu::noinline]] const Cell* peek_among_gaps() {
    pass_void_tickets();
    const bool has_next = is_stamped(read_);
    if (const Cell* late = first_stamped_aside()) return late;
    return has_next ? &cells_[read_ % inbox_cells] : nullptr;
  }

  RankControl& own_;
  const Cell* cells_;
  std::uint64_t read_ = 0;
  bool was_hurried_ = false;  // the last message that was read
  std::uint64_t aside_ = 0;   // a bit for each cell that is set aside
  std::uint64_t voided_ = 0;  // and for each whose next ticket is void
  std::array<std::uint64_t, inbox_cells> aside_tickets_{};
};

}  // namespace stretto::detail
