#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "collectives/runtime/executor.hpp"
#include "collectives/runtime/link.hpp"
#include "support/intrusive.hpp"

namespace stretto::detail {

/// A compressed call converts this much at a time.
inline constexpr std::size_t compression_chunk_bytes = mib;

/// Runs a group's collectives one after another: through its team where it has one that will, and
/// otherwise as schedules.
class CollectiveQueue {
 public:
  explicit CollectiveQueue(Group& group) : group_(group), executor_(group) {}
  CollectiveQueue(const CollectiveQueue&) = delete;
  CollectiveQueue& operator=(const CollectiveQueue&) = delete;
  ~CollectiveQueue();

  void adopt_team(Link& link, void* team);

  // The fast path, for the group's own thread, without the lock.

  [[nodiscard]] bool is_team_free() const {
    return team_ != nullptr && length_.load(std::memory_order_acquire) == 0;
  }
  stretto_result run_on_team(const Collective& collective) {
    const stretto_result result = team_run_(team_, &collective, &report_);
    if (result == STRETTO_DONE) algorithm_.store(report_.algorithm, std::memory_order_relaxed);
    return result;
  }
  [[nodiscard]] const char* last_algorithm() const {
    return algorithm_.load(std::memory_order_relaxed);
  }

  void push(Operation& operation);
  bool advance();
  /// Fails the group for a result that is neither success nor a wait.
  void report_failure(stretto_result result, Operation& operation, const Collective& collective);
  /// Revokes the team too, unless it has been spared.
  void cancel();
  void spare_team() { is_team_spared_ = true; }

  [[nodiscard]] Operation* front() const { return queue_.front(); }
  [[nodiscard]] std::optional<stretto_signature> find(std::uint32_t call) const;
  void list_awaited(std::vector<int>& ranks) const;

 private:
  /// Only compression and streams fill and drain; they run the collective on buffers of ours.
  enum class Stage : std::uint8_t { fill, filling, team, schedule, drain };

  stretto_result advance(Operation& operation);
  stretto_result run(Operation& operation, const Collective& collective);
  void fill(Operation& operation);
  void drain(Operation& operation);

  Group& group_;
  Link* team_link_ = nullptr;
  void* team_ = nullptr;
  decltype(stretto_transport::team_run) team_run_ = nullptr;
  bool is_team_spared_ = false;
  stretto_report report_{};
  std::atomic<const char*> algorithm_ = "";
  std::atomic<std::size_t> length_ = 0;

  Queue<Operation> queue_;
  Stage stage_ = Stage::fill;
  Executor executor_;

  Collective chunk_{};
  std::size_t done_ = 0;  // elements of each block
  Scratch chunk_input_;
  Scratch chunk_output_;
};

}  // namespace stretto::detail
