// Runs a collective on device buffers as a series of collectives on host memory. Each takes the
// same range of every block. While one runs, the next one's input and the last one's output are
// being copied.
//
// A call that fits in one piece is staged by each rank for itself, since its peers cannot tell. For
// a longer one all ranks first learn whether any has a device buffer, and then all go piece by
// piece.
#pragma once

#include <array>

#include "collectives/devices/site.hpp"
#include "collectives/devices/window.hpp"
#include "collectives/runtime/checks.hpp"

namespace stretto::detail {

/// Asking then takes less than a hundredth of the call's time.
inline constexpr std::size_t longest_unannounced_bytes = 8 * mib;

/// The blocks in the longer of a call's buffers.
inline std::size_t most_blocks(const Collective& collective, int size) {
  const unsigned kind = collective.signature.kind;
  return has_input_blocks(kind) || has_output_blocks(kind) ? size : 1;
}

inline std::size_t larger_bytes(const Collective& collective, int size) {
  return collective.count * collective.element_bytes * most_blocks(collective, size);
}

inline bool is_long(const Collective& collective, int size) {
  return larger_bytes(collective, size) > longest_unannounced_bytes;
}

class Staging {
 public:
  Staging(const Collective& whole, Devices devices, int rank, int size);

  /// Valid until `advance`.
  [[nodiscard]] const Collective& piece() const { return piece_; }
  /// Takes the result of that piece. False once all results are in the caller's buffer.
  bool advance();

 private:
  /// The input or the output.
  struct Side {
    std::byte* buffer = nullptr;  // null if this rank does not use it
    std::size_t blocks = 1;
    bool is_direct = true;  // pieces can use it where it lies
    std::array<Window, 2> windows;
  };

  static Side make_side(const void* buffer, std::size_t blocks, int device, bool is_whole);
  [[nodiscard]] std::size_t bytes_of(std::size_t index) const;
  /// Calls `copy(in_buffer, in_window, bytes)` for each block of a piece.
  template <class Copy>
  void for_each_block(const Side& side, std::size_t index, Copy copy) const;
  void fetch(std::size_t index);
  void open(std::size_t index);

  Collective piece_;
  std::size_t block_bytes_;
  std::size_t piece_bytes_;
  std::size_t index_ = 0;
  bool has_result_;
  Side input_;
  Side output_;
};

}  // namespace stretto::detail
