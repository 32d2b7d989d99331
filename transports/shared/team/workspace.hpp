// The larger shared memory of a collective. It belongs to the rank, and teams borrow it.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "support/list.hpp"
#include "transports/shared/adaptive_copy.hpp"
#include "transports/shared/team/block.hpp"
#include "transports/shared/team/team_sizes.hpp"

namespace stretto::detail {

/// A place in the eager ring's traffic: so many pieces into the team's n-th call on the ring.
/// Marks wrap, and only near ones are compared.
constexpr std::uint64_t ring_mark(std::uint64_t call, std::uint64_t pieces) {
  return call << 32U | pieces;
}
constexpr bool has_reached(std::uint64_t mark, std::uint64_t goal) {
  return static_cast<std::int64_t>(mark - goal) >= 0;
}

/// A ring in which a giver leaves pieces for its takers, with its account of those not yet taken.
struct Arena {
  static constexpr int everyone = -1;

  struct Piece {
    std::uint64_t start;  // in bytes, counting every lap
    std::uint64_t round;
    std::uint64_t mark;  // a taker has the piece once its `taken` reaches this
    int taker;           // or everyone
  };

  [[nodiscard]] bool is_empty() const { return oldest == newest; }
  [[nodiscard]] Piece& piece(std::size_t number) { return pieces[number % pieces.size()]; }

  SharedRange range;
  AdaptiveCopy writer;
  std::uint64_t end = 0;
  std::array<Piece, slots_per_seat> pieces{};
  std::size_t oldest = 0;
  std::size_t newest = 0;  // one past it
};

/// Each part is allocated when it is first used.
struct Workspace : Listed<Workspace> {
  Arena arena;
  /// Of the team whose members have yet to take pieces from the arena.
  std::shared_ptr<HeldBlock> takers;
  SharedRange staging;
  /// For a pair's exchange. It changes hands in each, and so may lie in any rank's memory.
  SharedRange traded;
};

/// One rank's workspaces. Any thread may call it.
class WorkspacePool {
 public:
  /// `claims_pages` says that this rank stays on one of several NUMA nodes.
  WorkspacePool(SharedMemory& memory, bool claims_pages)
      : memory_(memory), claims_pages_(claims_pages) {}
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;
  ~WorkspacePool();

  [[nodiscard]] SharedMemory& memory() const { return memory_; }

  /// Peers write to staging too, so its pages are not left to whoever comes first.
  [[nodiscard]] SharedRange allocate_staging() const;

  /// A few teams keep theirs between calls, which spares them this lock. `is_kept` says whether.
  std::unique_ptr<Workspace> borrow(const std::shared_ptr<HeldBlock>& block, bool& is_kept);
  void give_back(std::unique_ptr<Workspace> workspace, bool was_kept) noexcept;
  /// Frees some of those that are no longer needed.
  void tidy() noexcept;

 private:
  void look_at_parked(std::size_t most_looks) noexcept;
  void set_free(Workspace* workspace) noexcept;

  SharedMemory& memory_;
  bool claims_pages_;
  ShortLock mutex_;
  std::size_t kept_ = 0;
  List<Workspace> parked_;  // with pieces that may not have been taken
  List<Workspace> free_;
  List<Workspace> bare_;  // with nothing but a traded buffer, which only its first owner could free
};

/// One team's use of the pool.
class WorkspaceLoan {
 public:
  WorkspaceLoan(WorkspacePool& pool, const std::shared_ptr<HeldBlock>& block)
      : pool_(pool), block_(block) {}
  WorkspaceLoan(const WorkspaceLoan&) = delete;
  WorkspaceLoan& operator=(const WorkspaceLoan&) = delete;
  ~WorkspaceLoan() {
    if (workspace_ != nullptr) pool_.give_back(std::move(workspace_), is_kept_);
  }

  [[nodiscard]] SharedMemory& memory() const { return pool_.memory(); }

  Workspace& get() {
    if (workspace_ == nullptr) workspace_ = pool_.borrow(block_, is_kept_);
    return *workspace_;
  }
  /// A part of it, allocated now if it has not been.
  const SharedRange& provide(SharedRange& part, std::size_t bytes) const {
    if (!part) part = memory().allocate(bytes);
    return part;
  }
  const SharedRange& staging() {
    SharedRange& range = get().staging;
    if (!range) range = pool_.allocate_staging();
    return range;
  }
  void end_call() {
    if (!is_kept_ && workspace_ != nullptr) pool_.give_back(std::move(workspace_), false);
  }
  /// For staging that a stopped peer may still write to.
  void abandon_staging() {
    if (workspace_ != nullptr) workspace_->staging = {};
  }

 private:
  WorkspacePool& pool_;
  const std::shared_ptr<HeldBlock>& block_;
  std::unique_ptr<Workspace> workspace_;
  bool is_kept_ = false;
};

}  // namespace stretto::detail
