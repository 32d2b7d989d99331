#pragma once

#include <chrono>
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
};

}  // namespace stretto
