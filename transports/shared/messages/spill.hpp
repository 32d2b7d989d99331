// Where messages go that find an inbox full, so that a send never needs the receiver's help.
//
// A *spill* is a chain of segments in the sender's shared memory, for one receiver. Once there is
// one, all further messages to that receiver join it. The receiver ends it when it has caught up,
// and the sender then goes back to the inbox. The library's allowance bounds its length.
#pragma once

#include <atomic>
#include <vector>

#include "support/raise.hpp"
#include "transports/shared/messages/inbox.hpp"

namespace stretto::detail {

struct SpillSegment {
  // Marks in `filled`. Both ends change that word by exchange, so they agree which came first.
  static constexpr std::uint32_t is_continued = 1U << 31;
  static constexpr std::uint32_t is_ended = 1U << 30;

  /// Of a record: a Label, and the payload.
  static constexpr std::size_t record_bytes(std::size_t payload) {
    return round_up(sizeof(Label) + payload, alignof(Label));
  }

  alignas(cache_line) std::atomic<std::uint32_t> filled;
  std::atomic<std::uint32_t> is_read;
  Address next;
  /// The sender's earlier messages are in the inbox, with tickets below this.
  std::uint64_t follows_ticket;
  alignas(cache_line) std::array<std::byte, 64 * kib - cache_line> records;
};

class SpillWriter {
 public:
  SpillWriter(SharedMemory& memory, Control control, int index)
      : memory_(memory), control_(control), index_(index), chains_(control.size()) {}

  /// Whether messages to `peer` must join a spill.
  [[nodiscard]] bool is_open(int peer) const {
    const SpillSegment* last = chains_[peer].last;
    return last != nullptr &&
           (last->filled.load(std::memory_order_acquire) & SpillSegment::is_ended) == 0;
  }

  /// Begins a spill if none is open. False if there is no memory for it.
  bool add(int peer, std::uint64_t follows_ticket, const Label& label, const void* payload);
  /// Takes back what has been read, and gives most of it to the system.
  void tidy();
  /// For a peer that will read no more.
  void forget(int peer);

 private:
  struct Chain {
    std::vector<SharedRange> segments;  // the oldest first
    SpillSegment* last = nullptr;
    std::uint32_t filled = 0;  // of the last
  };

  void reclaim(Chain& chain, bool even_unread);

  SharedMemory& memory_;
  Control control_;
  int index_;
  std::vector<Chain> chains_;  // by receiver
  std::vector<SharedRange> spare_;
};

class SpillReader {
 public:
  SpillReader(SharedMemory& memory, Control control, int index)
      : memory_(memory), control_(control), index_(index), own_(control.rank(index)) {}

  [[nodiscard]] bool has_work() const {
    return !cursors_.empty() || own_.spills_begun.load(std::memory_order_relaxed) != begun_;
  }
  /// Whether messages of `sender` are still to be read.
  bool holds_any_from(int sender);

  /// Calls `deliver(label, payload)` for some messages whose turn has come. True if for any.
  template <class Deliver>
  bool read(const InboxReader& inbox, Deliver deliver) {
    find_new_spills();
    bool advanced = false;
    for (Cursor& cursor : cursors_) {
      if (!inbox.has_read_below(cursor.segment->follows_ticket)) continue;
      for (std::size_t count = 0; count < inbox_cells; ++count) {
        const Label* label = next(cursor);
        if (label == nullptr) break;
        deliver(*label, label + 1);
        advanced = true;
      }
    }
    std::erase_if(cursors_, [](const Cursor& cursor) { return cursor.segment == nullptr; });
    return advanced;
  }

 private:
  struct Cursor {
    int sender;
    SpillSegment* segment;  // null once the spill has ended
    std::uint32_t read = 0;
  };

  void find_new_spills();
  void look_for_spill(int sender);
  SpillSegment* map(Address address);
  /// Valid until the next call. Null when it has caught up, which ends the spill.
  const Label* next(Cursor& cursor);

  SharedMemory& memory_;
  Control control_;
  int index_;
  RankControl& own_;
  std::uint32_t begun_ = 0;
  std::vector<Cursor> cursors_;
};

}  // namespace stretto::detail
