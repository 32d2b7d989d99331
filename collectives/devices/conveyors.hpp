// Takes a caller's buffer through host memory a piece at a time, because it is on a GPU, or travels
// as another type, or both. Collectives, messages and `combine` all cut their buffers with these.
//
// A piece holds the same range of every block of the buffer, end to end. While one is in use, the
// next is being fetched from the GPU and the last is being written to it.
#pragma once

#include <array>

#include "collectives/devices/bounce_buffer.hpp"
#include "stretto/codes.h"
#include "support/pieces.hpp"

namespace stretto::detail {

/// How a buffer is cut.
struct Cut {
  Pieces pieces;  // of each block, in elements
  std::size_t element_bytes = 1;
  /// If set, the elements are f32, and pieces hold this type.
  std::optional<stretto_type> wire = {};
  std::size_t blocks = 1;
  int device = on_host;

  /// Of one block's part of a piece, in the buffer.
  [[nodiscard]] std::size_t bytes(std::size_t index) const {
    return pieces[index].count * element_bytes;
  }
  [[nodiscard]] std::size_t piece_element_bytes() const;
  [[nodiscard]] std::size_t piece_bytes(std::size_t index) const {
    return blocks * pieces[index].count * piece_element_bytes();
  }
  /// Whether pieces can be used where they lie.
  [[nodiscard]] bool is_in_place() const {
    return device == on_host && !wire && (blocks == 1 || pieces.size() == 1);
  }
};

class PieceReader {
 public:
  PieceReader(const void* buffer, const Cut& cut)
      : buffer_(buffer), cut_(cut), bounces_{BounceBuffer(cut.device), BounceBuffer(cut.device)} {}

  /// Pieces are opened in order. Each is valid until the next is opened.
  const void* open(std::size_t index);

 private:
  void fetch(std::size_t index);

  const void* buffer_;
  Cut cut_;
  std::array<BounceBuffer, 2> bounces_;
  BounceBuffer narrowed_;
};

class PieceWriter {
 public:
  PieceWriter(void* buffer, const Cut& cut)
      : buffer_(buffer), cut_(cut), bounces_{BounceBuffer(cut.device), BounceBuffer(cut.device)} {}

  /// Where to put a piece.
  void* open(std::size_t index);
  /// Sends it on to the buffer. After the last, waits until all are there.
  void close(std::size_t index);

 private:
  void* buffer_;
  Cut cut_;
  std::array<BounceBuffer, 2> bounces_;
  BounceBuffer narrowed_;
};

}  // namespace stretto::detail
