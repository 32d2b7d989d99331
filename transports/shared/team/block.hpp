// A team's own shared memory: a header, and a seat for each member that only it writes. It holds
// flags and a few bytes of data. All larger memory is borrowed, so an idle team costs little.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "stretto/transport.h"
#include "support/bytes.hpp"
#include "support/caches.hpp"
#include "support/short_lock.hpp"
#include "support/system.hpp"
#include "transports/shared/shared_memory.hpp"

#ifndef STRETTO_SLOTS_PER_SEAT  // the model checker has fewer
#define STRETTO_SLOTS_PER_SEAT 56
#endif

namespace stretto::detail {

/// As many as let a pair's block fit in 40 KiB.
inline constexpr std::size_t slots_per_seat = STRETTO_SLOTS_PER_SEAT;
/// Enough for 256 bytes, which is a common length, and a few words about them.
inline constexpr std::size_t slot_payload_bytes = 5 * cache_line - 16;

/// What a member posts in one round. The first 48 bytes of payload travel with the flag.
struct alignas(widest_line) Slot {
  std::atomic<std::uint64_t> flag;
  Address data;  // where the data is, if it is not in the payload
  std::array<std::byte, slot_payload_bytes> payload;
};

/// Shown before a round, by a member that wants a meeting.
struct alignas(widest_line) Note {
  std::atomic<std::uint64_t> round;
  stretto_signature signature;
  std::array<std::byte, STRETTO_NOTE_BYTES> bytes;
};

/// A round's signature. Others read it only to describe a mismatch.
struct LogEntry {
  std::atomic<std::uint64_t> round;
  std::array<std::atomic<std::uint64_t>, 3> signature;
};

struct Seat {
  alignas(widest_line) std::atomic<std::uint32_t> accessing;  // see Rounds::Access
  std::atomic<std::uint32_t> waits_for_takers;
  // How far it has got in the eager ring.
  alignas(widest_line) std::atomic<std::uint64_t> given;
  alignas(widest_line) std::atomic<std::uint64_t> taken;
  // Set when it leaves.
  std::atomic<std::uint64_t> rounds_posted;
  std::atomic<std::uint64_t> last_flag;
  std::atomic<std::uint32_t> has_closed;
  Note note;
  std::array<LogEntry, slots_per_seat> log;
  std::array<Slot, slots_per_seat> slots;
};

inline constexpr std::size_t bulletin_bytes = 8 * kib - 16;

/// What a member shows its parent or its children. The flag is that of the round.
struct alignas(widest_line) Bulletin {
  std::atomic<std::uint64_t> flag;
  alignas(16) std::array<std::byte, bulletin_bytes> data;
};

/// What follows each seat in a team that has a tree.
struct Branch {
  static constexpr int most_stages = 16;

  struct alignas(widest_line) StageProgress {
    std::atomic<std::uint64_t> pieces;
  };

  std::array<StageProgress, most_stages> stages;  // see PipedTree
  Bulletin up;
  Bulletin down;
};

inline Branch& branch_after(Seat& seat) { return *reinterpret_cast<Branch*>(&seat + 1); }

struct alignas(widest_line) TeamHeader {
  std::atomic<std::uint32_t> revoked;
  /// Members that have left in good order.
  std::atomic<std::uint32_t> leavers;
  /// One more than the members that still hold the block, and then 0 once it is free.
  std::atomic<std::uint32_t> holders;
  /// Set if the owner will not use the block again.
  std::atomic<std::uint32_t> is_surplus;
  /// In a team with a tree: a round that some member has seen everyone post, and agree in.
  alignas(widest_line) std::atomic<std::uint64_t> verified;
};

/// What all members know of a block beforehand.
struct BlockShape {
  [[nodiscard]] std::size_t first_seat() const { return padded(sizeof(TeamHeader)); }
  [[nodiscard]] std::size_t seat_bytes() const {
    return padded(sizeof(Seat) + (has_branches ? sizeof(Branch) : 0));
  }
  [[nodiscard]] std::size_t bytes() const { return first_seat() + members * seat_bytes(); }
  [[nodiscard]] std::size_t padded(std::size_t length) const {
    return has_own_pages ? round_up(length, page_bytes()) : length;
  }
  friend bool operator==(const BlockShape&, const BlockShape&) = default;

  int members = 0;
  bool has_branches = false;
  /// Whether each seat has pages to itself, so that they can lie on its member's NUMA node.
  bool has_own_pages = false;
};

/// A block as one rank sees it.
struct BlockView {
  [[nodiscard]] TeamHeader& header() const { return *reinterpret_cast<TeamHeader*>(range.data); }
  [[nodiscard]] Seat& seat(int member) const {
    return *reinterpret_cast<Seat*>(range.data + shape.first_seat() + member * shape.seat_bytes());
  }

  SharedRange range;
  BlockShape shape;
};

/// The blocks of the teams whose first member is this rank. Members close a team one by one, so a
/// block is taken back by a later call. Any thread may call it.
class BlockPool {
 public:
  explicit BlockPool(SharedMemory& memory) : memory_(memory) {}

  [[nodiscard]] SharedMemory& memory() const { return memory_; }

  /// Ready for all its members to hold, each once.
  Address allocate(const BlockShape& shape);
  /// Ends one member's hold, which it got by mapping the block.
  void let_go(const BlockView& block, bool is_owner) noexcept;
  /// Takes back some of the blocks that nobody holds any more.
  void tidy();

 private:
  void take_back(std::size_t most_looks);

  SharedMemory& memory_;
  ShortLock mutex_;
  std::deque<BlockView> closing_;  // which this rank has let go of
  std::vector<BlockView> spare_;
};

struct Workspace;

/// One member's hold on a block.
class HeldBlock : public BlockView {
 public:
  HeldBlock(BlockPool& pool, Address address, const BlockShape& its_shape, int rank)
      : BlockView{{address, pool.memory().map(address, its_shape.bytes())}, its_shape},
        pool_(pool),
        rank_(rank) {}
  HeldBlock(const HeldBlock&) = delete;
  HeldBlock& operator=(const HeldBlock&) = delete;
  ~HeldBlock() { pool_.let_go(*this, rank_ == 0); }

  [[nodiscard]] int rank() const { return rank_; }

  /// The idle workspace that this team used last. The lock of the workspaces guards it.
  Workspace* parked = nullptr;

 private:
  BlockPool& pool_;
  int rank_;
};

}  // namespace stretto::detail
