#pragma once

#include <cstddef>

namespace stretto::detail {

/// The table's `extension` of this name gives a MessageAdvice, which is the same on all ranks.
inline constexpr const char* message_advice_extension = "stretto-advice-" STRETTO_VERSION;

/// From a network that copies all data through the cache.
struct MessageAdvice {
  /// Long data does best in messages of about this length, each used before the next is sent.
  std::size_t best_bytes;
};

}  // namespace stretto::detail
