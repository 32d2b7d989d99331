// The collectives in which a receiver knows only how much room it has. The standard says that the
// sender must fill it, but MPIs let a shorter block pass, and programs count on that. Stretto's
// collectives need the length, so it travels first, in a frame.
//
// A frame ends in its block's length. If the block fits it is in the frame too, and otherwise it
// follows in a second round. Both ends size the next frame for the last block, so a call that is
// repeated with short blocks takes one round.
#pragma once

#include <optional>

#include "bindings/mpi/pieces.hpp"

namespace stretto::preload {

/// Bcast and Scatter, whose blocks all have the root's length. The second round is a collective.
class FromRoot {
 public:
  explicit FromRoot(Transfer& transfer) : transfer_(transfer), in_(transfer.source()) {}

  bool step(stretto_request** request);

 private:
  [[nodiscard]] std::uint16_t& remembered() const;
  void send_frames(stretto_request** request);
  /// Returns the blocks' length if they need a second round, and otherwise 0.
  std::size_t open_frame();

  Transfer& transfer_;
  const Side& in_;
  std::byte* frame_ = nullptr;
  std::optional<InPieces> second_round_;
};

/// Gather, Gatherv, Scatterv and Alltoallv, in which each pair of ranks has a length of its own.
/// Each frame also says whether its sender has any block for the second round, so that all ranks
/// know whether to make that collective. Only in a gather from several ranks does none hear from
/// the others, and there the second round is made of messages.
class Pairwise {
 public:
  explicit Pairwise(Transfer& transfer);

  bool step(stretto_request** request);

 private:
  void send_frames(stretto_request** request);
  void open_frames();
  bool gather_by_messages(stretto_request** request);

  // Lists with a number for each rank: first the length of its frame, and then that of the block
  // which follows it, or 0.
  [[nodiscard]] std::size_t* to() const { return transfer_.pair_lists.data(); }
  [[nodiscard]] std::size_t* from() const { return to() + transfer_.channel->size; }

  Transfer& transfer_;
  const Side* in_;
  bool gives_;
  bool takes_;
  /// The peers are the ranks from `first_` up to `last_`, apart from this one.
  int first_ = 0;
  int last_;
  enum : std::uint8_t { beginning, framing, following } phase_ = beginning;
  /// The longest block that follows, or for other ranks' blocks a length that stands for it.
  std::size_t longest_ = 0;
  std::optional<InPieces> second_round_;

  // The message in flight, which is from or to `first_`.
  std::size_t done_ = 0;
  std::size_t moving_ = 0;
  bool packs_out_ = false;
};

}  // namespace stretto::preload
