// What one rank has done on a communicator, as far as another may need to ask.
//
// A call is *pairwise* if only the ranks with data for each other take part (pairwise.hpp), and
// otherwise *joint*. All ranks count the joint calls alike. They cannot count the pairwise ones,
// which some may skip, so each pair counts its messages instead.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bindings/mpi/names.hpp"

namespace stretto::preload {

/// What two ranks must agree on in a pairwise call.
struct Purpose {
  Kind kind = STRETTO_BARRIER;
  int root = 0;

  /// Such as "Gatherv with root 2".
  [[nodiscard]] std::string text() const {
    const std::string name = Name{kind, blocking}.text();
    return kind == STRETTO_ALL_TO_ALL_V ? name : name + " with root " + std::to_string(root);
  }
  /// Empty if there has been no such call.
  [[nodiscard]] std::string text_after(const char* word) const {
    return kind == STRETTO_BARRIER ? "" : word + text();
  }
  bool operator==(const Purpose&) const = default;
};

enum class Way : std::uint32_t { giving, taking };

/// One rank's half of a message, which cannot end before the peer has begun the other half.
struct Half {
  int peer;
  Way way;
  /// Among the pair's messages in this direction, from 1.
  std::uint32_t number;

  bool operator==(const Half&) const = default;
};

/// The thread that makes the communicator's calls writes it, and any thread may read it.
struct Ledger {
  /// The same on all ranks, and no other communicator's.
  std::atomic<std::uint64_t> id = 0;
  std::atomic<std::uint32_t> joint_calls = 0;
  std::atomic<Kind> last_joint = STRETTO_BARRIER;
  std::atomic<Purpose> last_pairwise;
  /// Whether a message may have come that no call will take, and whether that is this rank's doing.
  bool may_have_strays = false;
  bool has_refused = false;

  /// Guards the rest, but for the counts themselves.
  std::mutex mutex;
  /// Two for each peer, from the first pairwise call on.
  std::vector<std::atomic<std::uint32_t>> halves_begun;
  /// Set during a long wait, with the peer's rank in the world.
  std::optional<Half> awaited;
  int awaited_in_world = 0;
  /// Why that wait will never end, once that is known.
  std::string verdict;

  [[nodiscard]] std::atomic<std::uint32_t>& begun(int peer, Way way) {
    return halves_begun[2 * static_cast<std::size_t>(peer) + static_cast<std::size_t>(way)];
  }

  void open_pairs(int ranks) {
    if (!halves_begun.empty()) return;
    const std::scoped_lock lock(mutex);
    halves_begun = std::vector<std::atomic<std::uint32_t>>(2 * static_cast<std::size_t>(ranks));
  }

  void count_joint(Kind kind) {
    last_joint.store(kind, std::memory_order_relaxed);
    joint_calls.store(joint_calls.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
};

/// A shortcut may turn out to be no call at all, so it is counted only when it ends. Until then it
/// is known here, to the thread that waits in it.
struct Shortcut {
  const Ledger* ledger;
  Kind kind;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Shortcut current_shortcut{};

}  // namespace stretto::preload
