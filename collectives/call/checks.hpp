// Checks a call's arguments before anything is sent. A fault is an invalid_argument that names it.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/call/collective.hpp"
#include "support/bytes.hpp"

namespace stretto::detail {

inline constexpr int stream_count = 247;
inline constexpr std::size_t stream_capacity_bytes = 64 * mib;

/// What is left to check once a collective's lengths, type, operator and root have been: where its
/// buffers lie.
class BufferRule {
 public:
  BufferRule() = default;
  /// Checks the lengths.
  BufferRule(const Call& call, std::size_t block_count, int rank, int size);

  /// Checks the call's buffers, and gives `collective` those that this rank uses.
  [[gnu::always_inline]] void bind(const Call& call, Collective& collective) const {
    const std::uintptr_t in = reinterpret_cast<std::uintptr_t>(call.input) & input_mask_;
    const std::uintptr_t out = reinterpret_cast<std::uintptr_t>(call.output) & output_mask_;
    const std::uintptr_t distance = out - in;
    if ((in == 0 && input_bytes_ != 0) || (out == 0 && output_bytes_ != 0) ||
        (distance + output_bytes_ - 1 < overlapping_distances_ && distance != in_place_distance_)) {
      check_closely(call);
    }
    collective.input = reinterpret_cast<const void*>(in);  // NOLINT(performance-no-int-to-ptr)
    collective.output = reinterpret_cast<void*>(out);      // NOLINT(performance-no-int-to-ptr)
    collective.reduction.set_function(call.op.function);
  }

 private:
  [[gnu::cold]] void check_closely(const Call& call) const;

  // All ones for a buffer that this rank uses, and otherwise 0, as is then its length.
  std::uintptr_t input_mask_ = 0;
  std::uintptr_t output_mask_ = 0;
  std::size_t input_bytes_ = 0;
  std::size_t output_bytes_ = 0;
  /// How many values of (output - input) make the buffers overlap, and the one that means in place.
  std::size_t overlapping_distances_ = 0;
  std::uintptr_t in_place_distance_ = 0;
};

/// Checks all that does not depend on where the buffers lie, but for the blocks of a _v form.
Collective check_collective(const Call& call, int rank, int size, BufferRule& buffers);

/// Checks the blocks of a _v form whose buffers are bound, and points `collective` to a copy of
/// them in `blocks`.
void check_blocks(const Call& call, int rank, int size, Collective& collective,
                  std::vector<stretto_block>& blocks);

// For the calls that are not collective.
void check_message(const Call& call, int size);
void check_local(const Call& call);

/// Whether a buffer is valid and no longer than any eager message could be. It is for a quick path,
/// which leaves everything else to `check_message`.
inline bool is_short_buffer(const void* data, std::size_t count) {
  return count <= 16 * mib && (data != nullptr || count == 0);
}

}  // namespace stretto::detail
