#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

#include "stretto/transport.h"
#include "support/signature.hpp"

namespace stretto::detail {

/// Numbers a communicator's collectives and remembers the last few, to compare with a peer's late
/// message or query. The fast path records without the lock, while another thread may read.
class CallHistory {
 public:
  [[nodiscard]] std::uint32_t next() const { return last_.load(std::memory_order_relaxed) + 1; }

  /// The signature holds the number that `next` gave.
  void record(const stretto_signature& signature) {
    const SignatureWords words = words_of(signature);
    Entry& entry = entries_[signature.call % length];
    for (std::size_t i = 0; i < words.size(); ++i)
      entry[i].store(words[i], std::memory_order_release);
    last_.store(signature.call, std::memory_order_release);
  }

  /// The library's own first calls take numbers that come before 1, so users count only theirs.
  void begin_start_up() { last_.store(start_up_calls, std::memory_order_release); }
  void end_start_up() { last_.store(0, std::memory_order_release); }
  static constexpr std::uint32_t start_up_calls = 0xffffff00;

  [[nodiscard]] std::uint32_t last() const { return last_.load(std::memory_order_acquire); }

  /// Call numbers wrap.
  static bool is_before(std::uint32_t call, std::uint32_t other) {
    return static_cast<std::int32_t>(call - other) < 0;
  }

  [[nodiscard]] std::optional<stretto_signature> find(std::uint32_t call) const {
    const auto is_kept = [&] { return last() - call < length - 1; };
    if (!is_kept()) return std::nullopt;
    SignatureWords words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = entries_[call % length][i].load();
    if (!is_kept()) return std::nullopt;
    return std::bit_cast<stretto_signature>(words);
  }

 private:
  /// More than a member of a team can be ahead.
  static constexpr std::uint32_t length = 128;
  using Entry = std::array<std::atomic<std::uint64_t>, 3>;

  std::atomic<std::uint32_t> last_ = 0;
  std::array<Entry, length> entries_{};
};

}  // namespace stretto::detail
