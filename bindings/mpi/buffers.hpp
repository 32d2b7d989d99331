// An MPI buffer as plain bytes: its own memory if its datatype is dense, and otherwise a packed
// copy. Ranks may describe the same data with different datatypes, but they agree on its bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>

#include "bindings/mpi/datatypes.hpp"
#include "bindings/mpi/errors.hpp"

namespace stretto::preload {

inline std::size_t checked_count(MPI_Count count) {
  if (count < 0) refuse(MPI_ERR_COUNT);
  return static_cast<std::size_t>(count);
}

/// By integers, since MPI_BOTTOM is a null pointer.
inline std::byte* displaced(const void* buffer, MPI_Aint bytes) {
  if (buffer == MPI_IN_PLACE) refuse(MPI_ERR_BUFFER);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(buffer) + bytes);
}

/// Blocks of equal length, end to end.
class EqualBlocks {
 public:
  EqualBlocks(const void* buffer, MPI_Count count, MPI_Datatype type, int blocks = 1) {
    if (count == 0) return;
    const Layout layout = layout_of(type);
    block_bytes_ = checked_count(count) * layout.bytes;
    all_ = {displaced(buffer, 0), checked_count(count) * blocks, type, block_bytes_ * blocks};
    if (!layout.is_dense) copy_ = std::make_unique_for_overwrite<std::byte[]>(all_.bytes);
  }

  [[nodiscard]] std::size_t block_bytes() const { return block_bytes_; }
  [[nodiscard]] std::byte* data() const {
    return copy_ != nullptr ? copy_.get() : static_cast<std::byte*>(all_.buffer);
  }
  [[nodiscard]] std::byte* block(int index) const { return data() + index * block_bytes_; }

  /// Brings the program's data into `data()`.
  void load() const {
    if (copy_ != nullptr) pack(all_, copy_.get());
  }
  void store() const {
    if (copy_ != nullptr) unpack(copy_.get(), all_);
  }

 private:
  Elements all_{};
  std::size_t block_bytes_ = 0;
  std::unique_ptr<std::byte[]> copy_;
};

/// The blocks of a _v form, which lie anywhere.
template <class Count, class Offset>
class VariableBlocks {
 public:
  /// `size` is 0 for a buffer that this rank does not use. The block of `omitted` counts as empty.
  VariableBlocks(const void* buffer, const Count* counts, const Offset* offsets, MPI_Datatype type,
                 int size, BlockLists& lists, int omitted = -1)
      : buffer_(buffer), offsets_(offsets), type_(type), lists_(lists) {
    if (size != 0 && (counts == nullptr || offsets == nullptr)) refuse(MPI_ERR_ARG);
    lists.counts.assign(size, 0);
    lists.offsets.assign(size, 0);
    MPI_Aint first = std::numeric_limits<MPI_Aint>::max();
    for (int rank = 0; rank < size; ++rank) {
      if (rank != omitted && checked_count(counts[rank]) != 0) {
        first = std::min<MPI_Aint>(first, offsets[rank]);
      }
    }
    if (first == std::numeric_limits<MPI_Aint>::max()) return;
    layout_ = layout_of(type);
    data_ = displaced(buffer, first * layout_.extent);
    for (int rank = 0; rank < size; ++rank) {
      if (rank == omitted || counts[rank] == 0) continue;
      lists.counts[rank] = counts[rank] * layout_.bytes;
      lists.offsets[rank] = (offsets[rank] - first) * layout_.bytes;
      bytes_ = std::max(bytes_, lists.offsets[rank] + lists.counts[rank]);
    }
    if (!layout_.is_dense) work_on_copy();
  }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::byte* block(int rank) const { return data_ + lists_.offsets[rank]; }
  [[nodiscard]] std::size_t block_bytes(int rank) const { return lists_.counts[rank]; }
  [[nodiscard]] stretto_blocks blocks() const {
    return {lists_.counts.data(), lists_.offsets.data()};
  }

  /// MPI lets the call's other buffer lie in the gaps between these blocks, and Stretto does not.
  void keep_clear_of(const std::byte* other, std::size_t bytes) {
    if (bytes != 0 && other < data_ + bytes_ && data_ < other + bytes) work_on_copy();
  }

  void load(int rank) const {
    if (copy_ != nullptr) pack(elements(rank), block(rank));
  }
  void load() const {
    for (int rank = 0; copy_ != nullptr && rank < size(); ++rank) load(rank);
  }
  void store() const {
    for (int rank = 0; copy_ != nullptr && rank < size(); ++rank)
      unpack(block(rank), elements(rank));
  }

 private:
  [[nodiscard]] int size() const { return static_cast<int>(lists_.counts.size()); }

  [[nodiscard]] Elements elements(int rank) const {
    return {displaced(buffer_, offsets_[rank] * layout_.extent), block_bytes(rank) / layout_.bytes,
            type_, block_bytes(rank)};
  }

  void work_on_copy() {
    bytes_ = 0;
    for (int rank = 0; rank < size(); ++rank) {
      lists_.offsets[rank] = bytes_;
      bytes_ += block_bytes(rank);
    }
    copy_ = std::make_unique_for_overwrite<std::byte[]>(bytes_);
    data_ = copy_.get();
  }

  const void* buffer_;
  const Offset* offsets_;
  MPI_Datatype type_;
  BlockLists& lists_;
  Layout layout_;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::unique_ptr<std::byte[]> copy_;
};

}  // namespace stretto::preload
