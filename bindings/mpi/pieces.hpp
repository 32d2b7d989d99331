// A collective in which each rank knows how long the blocks are that it gives and takes.
//
// Blocks that lie as Stretto needs them are used where they are, and the others are packed. A long
// call begins by asking whether any rank must pack. If so, all go through it piece by piece.
//
// This class and Framed are tasks. A task's `step` finishes with the Stretto call that
// it made last, and makes the next, or returns false if there is none. Given a null `request` that
// call blocks, and otherwise the next step must await the request.
#pragma once

#include "bindings/mpi/transfer.hpp"

namespace stretto::preload {

class InPieces {
 public:
  /// For each rank, the bytes that go to it and that come from it.
  struct Pairs {
    const std::size_t* to;
    const std::size_t* from;
  };

  /// Blocks travel as `length` bytes, or in a _v form as at most that. With `pairs`, the ranks'
  /// lengths may differ, if all of them or none are over `piece_bytes`.
  InPieces(Transfer& transfer, const Side& in, std::size_t length, Pairs pairs = {})
      : transfer_(transfer), in_(in), pairs_(pairs), length_(length) {}

  bool step(stretto_request** request);

 private:
  /// Where one piece of each block of a side is.
  struct Placed {
    std::byte* data = nullptr;
    /// In Stretto's elements: of the only block, or of each equal one.
    std::size_t count = 0;
    stretto_blocks blocks = {};
  };

  bool begin(stretto_request** request);
  void run_piece(stretto_request** request);
  void call(const Placed& in, const Placed& out, stretto_request** request) const;
  void load(std::byte* packed) const;
  void store() const;

  [[nodiscard]] bool is_variable() const;
  /// The length of a piece, if the call is cut.
  [[nodiscard]] std::size_t cut_length() const;
  [[nodiscard]] std::size_t length_of(const Side& side, std::size_t block) const;
  /// How much of this length falls in the present piece.
  [[nodiscard]] std::size_t part_of(std::size_t length) const {
    return length > done_ ? std::min(length - done_, piece_) : 0;
  }
  [[nodiscard]] bool is_usable(const Side& side) const;
  Placed place(const Side& side, bool is_packed);

  Transfer& transfer_;
  const Side& in_;
  Pairs pairs_;
  std::size_t length_;
  std::size_t piece_ = length_;
  std::size_t done_ = 0;
  enum : std::uint8_t { beginning, asking, moving } phase_ = beginning;
  /// The greatest of all ranks: the length, and 1 if a rank must pack.
  std::array<std::uint64_t, 2> answers_;
  bool packs_out_ = false;
};

}  // namespace stretto::preload
