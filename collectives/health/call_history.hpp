#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

#include "collectives/call/descriptions.hpp"
#include "stretto/transport.h"
#include "support/signature.hpp"

namespace stretto::detail {

/// Numbers a communicator's collectives and remembers the last few, to compare with what a peer
/// says of its own. One thread records, without the lock, while another may read.
class CallHistory {
 public:
  struct Entry {
    stretto_signature signature;
    std::uint64_t stamp;  // as it was after this call
  };

  /// Call numbers wrap.
  static bool is_before(std::uint32_t call, std::uint32_t other) {
    return static_cast<std::int32_t>(call - other) < 0;
  }
  static std::uint32_t call_of(std::uint64_t stamp) { return static_cast<std::uint32_t>(stamp); }

  /// The last call's number, and a hash of all calls. Ranks that agree have equal stamps.
  [[nodiscard]] std::uint64_t stamp() const { return stamp_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint32_t last() const { return call_of(stamp()); }
  /// Never 0, nor a number of the start-up once that is over.
  [[nodiscard]] std::uint32_t next() const {
    const std::uint32_t call = call_of(stamp_.load(std::memory_order_relaxed)) + 1;
    return call == first_start_up_call ? 1 : call;
  }

  /// The signature holds the number that `next` gave.
  [[gnu::always_inline]] void record(const stretto_signature& signature) {
    const SignatureWords words = words_of(signature);
    const std::uint64_t stamp =
        hash_onto(stamp_.load(std::memory_order_relaxed), words) >> 32U << 32U | signature.call;
    Words& entry = entries_[signature.call % length];
#pragma GCC unroll 3
    for (std::size_t i = 0; i < words.size(); ++i)
      entry[i].store(words[i], std::memory_order_release);
    entry.back().store(stamp, std::memory_order_release);
    stamp_.store(stamp, std::memory_order_release);
  }

  /// Forgets all calls, and goes on after this number.
  void restart_after(std::uint32_t call) { stamp_.store(call, std::memory_order_release); }

  [[nodiscard]] std::optional<Entry> find(std::uint32_t call) const {
    const auto is_kept = [&] { return last() - call < length - 1; };
    if (call == 0 || !is_kept()) return std::nullopt;
    std::array<std::uint64_t, 4> words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = entries_[call % length][i].load();
    const auto entry = std::bit_cast<Entry>(words);
    if (!is_kept() || entry.signature.call != call) return std::nullopt;
    return entry;
  }

 private:
  /// More than a member of a team can be ahead.
  static constexpr std::uint32_t length = 64;
  using Words = std::array<std::atomic<std::uint64_t>, 4>;

  std::atomic<std::uint64_t> stamp_ = 0;
  std::array<Words, length> entries_{};
};

}  // namespace stretto::detail
