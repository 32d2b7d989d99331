// The collectives in which a receiver knows only how much room it has: Bcast, Scatter, Gather and
// their v forms, and Alltoallv. The standard says that the sender must fill the room, but MPIs let
// a shorter block pass, and programs count on that. Stretto's collectives need the length, so it
// travels first, in a frame.
//
// The frames of a call are equally long. A block that fits is in its frame, and any other follows
// in a second round. Each frame also tells of its sender's longest block. From that all ranks know
// whether there is a second round, and size the next call's frames, so that a call which is
// repeated with short blocks takes one round.
//
// Among three ranks or more, the blocking v forms are mostly those of pairwise.hpp instead.
//
// Only in a gather from several ranks does no sender hear of the others. There the frames keep one
// size, and the second round is made of messages.
#pragma once

#include <optional>

#include "bindings/mpi/pieces.hpp"

namespace stretto::preload {

/// The first round of one call.
class Frames {
 public:
  /// The end of a frame. A block that follows has its length at the frame's beginning instead.
  struct Trailer {
    std::uint16_t length;
    std::uint16_t longest;
  };
  /// What a trailer says in place of a length that is not short.
  static constexpr std::uint16_t one_piece = UINT16_MAX - 1;
  static constexpr std::uint16_t many_pieces = UINT16_MAX;

  [[gnu::always_inline]] Frames(Kind kind, int root, Channel& channel, int size)
      : kind_(kind), root_(root), size_(size), channel_(channel) {
    const bool is_root = channel.rank == root;
    const bool is_rooted = kind != STRETTO_ALL_TO_ALL_V;
    gives = !is_rooted || is_root != gathers();
    takes = !is_rooted || !gives;
    const bool has_all = !is_rooted || (is_root && kind != STRETTO_BCAST);
    first = has_all ? 0 : kind == STRETTO_BCAST && is_root ? -1 : root;
    count = has_all ? size : 1;
    bytes = is_adaptable() ? shortest + channel.frame_growth[kind] : unadapted;
  }

  [[nodiscard]] bool gathers() const {
    return kind_ == STRETTO_GATHER || kind_ == STRETTO_GATHER_V;
  }
  [[nodiscard]] bool is_adaptable() const { return !gathers() || size_ == 2; }
  [[nodiscard]] bool fits(std::size_t length) const { return length + sizeof(Trailer) <= bytes; }

  /// Calls `visit(peer, offset)` for each frame that this rank gives or takes. The peer of a
  /// broadcast's root is -1.
  template <class Visit>
  [[gnu::always_inline]] void for_each(Visit visit) const {
    for (int i = 0; i < count; ++i) {
      if (first + i != channel_.rank) visit(first + i, i * bytes);
    }
  }

  [[nodiscard]] std::uint16_t code_for(std::size_t length) const {
    if (length <= shortest_piece) return length;
    return length <= piece_bytes(size_) ? one_piece : many_pieces;
  }

  [[gnu::always_inline]] void seal(std::byte* frame, std::size_t length,
                                   std::uint16_t longest) const {
    const Trailer trailer{fits(length) ? static_cast<std::uint16_t>(length) : many_pieces, longest};
    if (!fits(length)) std::memcpy(frame, &length, sizeof length);
    std::memcpy(frame + bytes - sizeof trailer, &trailer, sizeof trailer);
  }

  [[nodiscard]] Trailer trailer_of(const std::byte* frame) const {
    Trailer trailer;
    std::memcpy(&trailer, frame + bytes - sizeof trailer, sizeof trailer);
    return trailer;
  }

  /// Only an all-to-all uses both buffers.
  [[gnu::always_inline]] int exchange(std::byte* given, std::byte* taken,
                                      stretto_request** request) const {
    stretto_comm* comm = channel_.comm.get();
    std::byte* all = gives ? given : taken;
    std::byte* own = count == 1 ? all : all + root_ * bytes;
    // The type tells a v form from its plain one, if ranks mix them up.
    const stretto_type type = kind_ >= STRETTO_SCATTER_V ? STRETTO_I8 : STRETTO_U8;
    if (kind_ == STRETTO_BCAST) return stretto_bcast(comm, all, bytes, type, root_, request);
    if (kind_ == STRETTO_ALL_TO_ALL_V)
      return stretto_all_to_all(comm, given, taken, bytes, type, request);
    return gathers() ? stretto_gather(comm, own, all, bytes, type, root_, request)
                     : stretto_scatter(comm, all, own, bytes, type, root_, request);
  }

  /// Sizes the next call's frames, given the greatest code of this one's.
  [[gnu::always_inline]] void adapt(std::size_t longest) const {
    if (fits(longest) && bytes <= 2 * longest + 2 * shortest) return;
    const std::size_t wanted = std::max(detail::round_up(longest + sizeof(Trailer), 8), shortest);
    const int blocks = kind_ == STRETTO_BCAST ? 1 : size_;
    channel_.frame_growth[kind_] = is_short(longest, blocks) ? wanted - shortest : 0;
  }

  bool gives;
  bool takes;
  /// A buffer has `count` frames, for the ranks from `first` on.
  int first;
  int count;
  std::size_t bytes;

 private:
  static constexpr std::size_t shortest = 16;
  static constexpr std::size_t unadapted = 88;

  Kind kind_;
  int root_;
  int size_;  // the channel's, which a caller may know as a constant
  Channel& channel_;
};

class Framed {
 public:
  explicit Framed(Transfer& transfer);
  /// For a call whose frames have come already. None has been opened.
  Framed(Transfer& transfer, const std::byte* taken, std::uint16_t longest_given);

  bool step(stretto_request** request);

 private:
  void send_frames(stretto_request** request);
  /// Returns whether any block follows.
  bool open_frames();
  void plan_second_round();
  bool gather_by_messages(stretto_request** request);

  // For each rank, the length of the block that follows its frame, or 0.
  [[nodiscard]] std::size_t* to() const { return transfer_.pair_lists.data(); }
  [[nodiscard]] std::size_t* from() const { return to() + transfer_.channel->size; }

  Transfer& transfer_;
  const Side& in_;
  Frames frames_;
  enum : std::uint8_t { beginning, framing, following } phase_ = beginning;
  const std::byte* taken_ = nullptr;
  /// The greatest code that this rank has given or taken.
  std::uint16_t longest_ = 0;
  std::optional<InPieces> second_round_;

  // The message in flight.
  int peer_ = frames_.first;
  std::size_t done_ = 0;
  std::size_t moving_ = 0;
  bool packs_out_ = false;
};

}  // namespace stretto::preload
