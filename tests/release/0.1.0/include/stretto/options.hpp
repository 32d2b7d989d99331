#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace stretto {

enum class Order {
  /// One tree for every size, algorithm and transport, so results are the same bits everywhere.
  fixed,
  /// Built-in operators may combine ranks in any order. All ranks still get one result.
  any,
};

/// A field left unset comes from its STRETTO_* variable, or else takes its default.
/// docs/settings.md lists them.
struct Options {
  std::optional<std::string> transport = {};
  std::optional<std::string> algorithm = {};
  std::optional<Order> order = {};
  /// How long a wait may see no progress. Zero waits for ever.
  std::optional<std::chrono::duration<double>> timeout = {};
  /// Whether a background thread advances non-blocking calls.
  std::optional<bool> progress_thread = {};
  /// The path of a file from `stretto-bench --tune`. Empty for none.
  std::optional<std::string> tuning = {};
  /// The path of a timeline to write, for Perfetto. Empty for none.
  std::optional<std::string> trace = {};
  /// Called again and again by a thread that waits for a late peer, to advance another library or
  /// to look for an interrupt. True keeps the thread from sleeping. If it throws, the communicator
  /// is aborted. Of Stretto, it may call only `abort`.
  std::function<bool()> while_waiting = {};
};

}  // namespace stretto
