#include "transports/shared/team/workspace.hpp"

#include <utility>

#include <algorithm>

namespace stretto::detail {
namespace {

constexpr std::size_t most_kept_workspaces = 2;
constexpr std::size_t most_free = 2;

bool has_been_taken(const Arena::Piece& piece, const HeldBlock& block) {
  for (int member = 0; member < block.shape.members; ++member) {
    const Seat& seat = block.seat(member);
    const bool takes =
        piece.taker == Arena::everyone ? member != block.rank() : member == piece.taker;
    if (takes && !has_reached(seat.taken.load(std::memory_order_acquire), piece.mark) &&
        seat.has_closed.load(std::memory_order_acquire) == 0) {
      return false;
    }
  }
  return true;
}

bool is_drained(Workspace& workspace) {
  Arena& arena = workspace.arena;
  while (!arena.is_empty() && has_been_taken(arena.piece(arena.oldest), *workspace.takers))
    ++arena.oldest;
  return arena.is_empty();
}

}  // namespace

SharedRange WorkspacePool::allocate_staging() const {
  const SharedRange staging = memory_.allocate(staging_bytes);
  if (claims_pages_) claim_pages(staging.data, staging_bytes);
  return staging;
}

WorkspacePool::~WorkspacePool() {
  for (List<Workspace>* list : {&parked_, &free_, &bare_}) {
    while (const Workspace* workspace = list->pop()) delete workspace;
  }
}

std::unique_ptr<Workspace> WorkspacePool::borrow(const std::shared_ptr<HeldBlock>& block,
                                                 bool& is_kept) {
  const Lock lock(mutex_);
  std::unique_ptr<Workspace> workspace(std::exchange(block->parked, nullptr));
  if (workspace != nullptr) {
    parked_.remove(workspace.get());
  } else {
    if (free_.empty()) look_at_parked(4);
    workspace.reset(free_.empty() ? bare_.pop() : free_.pop());
    if (workspace == nullptr) workspace = std::make_unique<Workspace>();
    workspace->takers = block;
  }
  is_kept = kept_ < most_kept_workspaces;
  kept_ += is_kept ? 1 : 0;
  return workspace;
}

void WorkspacePool::give_back(std::unique_ptr<Workspace> workspace, bool was_kept) noexcept {
  const Lock lock(mutex_);
  kept_ -= was_kept ? 1 : 0;
  if (workspace->arena.is_empty()) return set_free(workspace.release());
  workspace->takers->parked = workspace.get();
  parked_.push(workspace.release());
}

void WorkspacePool::tidy() noexcept {
  const Lock lock(mutex_);
  look_at_parked(16);
}

void WorkspacePool::look_at_parked(std::size_t most_looks) noexcept {
  for (std::size_t looks = std::min(most_looks, parked_.size()); looks > 0; --looks) {
    Workspace* workspace = parked_.pop();
    if (is_drained(*workspace)) {
      workspace->takers->parked = nullptr;
      set_free(workspace);
    } else {
      parked_.push(workspace);
    }
  }
}

void WorkspacePool::set_free(Workspace* workspace) noexcept {
  workspace->takers.reset();
  if (free_.size() < most_free) return free_.push(workspace);
  const auto release = [this](SharedRange& part, std::size_t bytes) {
    if (part) memory_.release(std::exchange(part, {}).address, bytes);
  };
  release(workspace->arena.range, arena_bytes);
  release(workspace->staging, staging_bytes);
  if (workspace->traded) {
    bare_.push(workspace);
  } else {
    delete workspace;
  }
}

}  // namespace stretto::detail
