// Buffers in an FPGA card's memory.
//
// Each is named by a range of host memory, its shadow, and the card holds the data. The card
// takes such a buffer where it lies. For anything else it is fetched into the shadow, and written
// back.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "stretto/detail/call.hpp"
#include "support/card.hpp"

namespace stretto::detail {

/// Returns the shadow, which owns the memory.
std::shared_ptr<void> give_shadow(std::shared_ptr<CardMemory> memory, std::size_t bytes);

/// Nothing for a range that is not in a shadow.
CardSlice find_on_card(const void* pointer, std::size_t bytes);

extern std::atomic<std::size_t> shadow_count;
inline bool shadows_exist() { return shadow_count.load(std::memory_order_relaxed) != 0; }

/// Those among one call's buffers.
class Shadows {
 public:
  Shadows() = default;
  /// Of a call whose unused buffers are null.
  Shadows(const Call& call, bool has_result);

  [[nodiscard]] bool any() const { return any_; }
  /// Whether those that are on a card are on this one.
  [[nodiscard]] bool are_on(const CardDriver& card) const;
  /// Nothing once they have been fetched.
  [[nodiscard]] CardOperands operands() const;

  void fetch() {
    if (any_ && !are_fetched_) fetch_all();
  }
  /// Ends a fetch.
  void write_back();
  /// Ends it for a call that has failed.
  void forget_fetch() { are_fetched_ = false; }

 private:
  struct Range {
    void* shadow = nullptr;
    std::size_t bytes = 0;
    CardSlice slice;
  };

  void fetch_all();

  bool any_ = false;
  bool has_result_ = false;
  bool are_fetched_ = false;
  std::array<Range, 3> ranges_;  // the input, the output, and a combine's second operand
};

}  // namespace stretto::detail
