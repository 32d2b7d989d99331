#include "bindings/mpi/frames.hpp"

#include <utility>

#include "bindings/mpi/process.hpp"

namespace stretto::preload {
namespace {

std::size_t length_in(const Frames& frames, const std::byte* frame) {
  std::size_t length = frames.trailer_of(frame).length;
  if (!frames.fits(length)) std::memcpy(&length, frame, sizeof length);
  return length;
}

}  // namespace

Framed::Framed(Transfer& transfer)
    : transfer_(transfer),
      in_(transfer.source()),
      frames_(transfer.kind, transfer.root, *transfer.channel, transfer.channel->size) {}

Framed::Framed(Transfer& transfer, const std::byte* taken, std::uint16_t longest_given)
    : Framed(transfer) {
  phase_ = framing;
  taken_ = taken;
  longest_ = longest_given;
}

void Framed::send_frames(stretto_request** request) {
  const std::size_t bytes = frames_.count * frames_.bytes;
  std::byte* given = frames_.gives ? transfer_.packed_in.reserve(bytes) : nullptr;
  std::byte* taken = frames_.takes ? transfer_.packed_out.reserve(bytes) : nullptr;
  if (frames_.gives) {
    frames_.for_each([&](int peer, std::size_t /*offset*/) {
      longest_ = std::max(longest_, frames_.code_for(in_.block_for(peer).bytes));
    });
    frames_.for_each([&](int peer, std::size_t offset) {
      const Block& block = in_.block_for(peer);
      if (frames_.fits(block.bytes)) in_.read(block, 0, block.bytes, given + offset);
      frames_.seal(given + offset, block.bytes, longest_);
    });
  }
  taken_ = taken;
  check(frames_.exchange(given, taken, request));
}

bool Framed::open_frames() {
  const Side& out = transfer_.out;
  const bool must_fill = transfer_.kind == STRETTO_BCAST && process.refuses_short_broadcasts;
  if (frames_.takes) {
    frames_.for_each([&](int peer, std::size_t offset) {
      const Block& room = out.block_for(peer);
      const std::size_t length = length_in(frames_, taken_ + offset);
      longest_ = std::max(longest_, frames_.trailer_of(taken_ + offset).longest);
      if (frames_.fits(length)) out.write(room, 0, std::min(length, room.bytes), taken_ + offset);
      if (length > room.bytes || (must_fill && length < room.bytes)) {
        transfer_.fail_for_length(peer, length, room.bytes);
      }
    });
  }
  frames_.adapt(longest_);
  return !frames_.fits(longest_);
}

void Framed::plan_second_round() {
  const int size = transfer_.channel->size;
  if (transfer_.kind == STRETTO_BCAST || transfer_.kind == STRETTO_SCATTER) {
    second_round_.emplace(transfer_, in_,
                          frames_.gives ? transfer_.longest : length_in(frames_, taken_));
    return;
  }
  transfer_.pair_lists.assign(2 * static_cast<std::size_t>(size), 0);
  // A length that is at least this rank's, and over one piece on all ranks or on none.
  std::size_t bound = piece_bytes(size) + (longest_ == Frames::many_pieces ? 1 : 0);
  const auto note = [&](std::size_t& listed, std::size_t length) {
    if (!frames_.fits(length)) bound = std::max(bound, listed = length);
  };
  frames_.for_each([&](int peer, std::size_t offset) {
    if (frames_.gives) note(to()[peer], in_.block_for(peer).bytes);
    if (frames_.takes) note(from()[peer], length_in(frames_, taken_ + offset));
  });
  if (frames_.is_adaptable())
    second_round_.emplace(transfer_, in_, bound, InPieces::Pairs{to(), from()});
}

bool Framed::gather_by_messages(stretto_request** request) {
  const bool gives = frames_.gives;
  const Side& side = gives ? in_ : transfer_.out;
  const std::size_t* lengths = gives ? to() : from();
  if (packs_out_ && side.blocks[peer_].bytes > done_) {
    const Block& room = side.blocks[peer_];
    side.write(room, done_, std::min(moving_, room.bytes - done_), transfer_.packed_out.data());
  }
  for (done_ += moving_; done_ == lengths[peer_]; done_ = 0) {
    if (++peer_ == frames_.first + frames_.count) return false;
  }
  moving_ = std::min(lengths[peer_] - done_, piece_bytes(1));
  const Block& block = side.block_for(peer_);
  const bool packs = side.layout != nullptr || block.bytes < lengths[peer_];
  std::byte* data = packs ? transfer_.packed_out.reserve(moving_) : block.address + done_;
  if (packs && gives) side.read(block, done_, moving_, data);
  packs_out_ = packs && !gives;
  stretto_comm* comm = transfer_.channel->comm.get();
  check(gives ? stretto_send(comm, data, moving_, STRETTO_U8, peer_, 0, request)
              : stretto_recv(comm, data, moving_, STRETTO_U8, peer_, 0, nullptr, request));
  return true;
}

bool Framed::step(stretto_request** request) {
  if (phase_ == beginning) {
    send_frames(request);
    phase_ = framing;
    return true;
  }
  if (std::exchange(phase_, following) == framing) {
    const bool has_more = open_frames();
    // A rank that takes copies its own block while it would otherwise wait.
    if (frames_.takes || !has_more) transfer_.move_own_block(in_);
    if (!has_more) return false;
    plan_second_round();
  }
  if (second_round_ ? second_round_->step(request) : gather_by_messages(request)) return true;
  if (transfer_.kind == STRETTO_SCATTER_V && frames_.gives) transfer_.move_own_block(in_);
  return false;
}

}  // namespace stretto::preload
