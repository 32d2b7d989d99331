#include "bindings/mpi/frames.hpp"

#include "bindings/mpi/process.hpp"

namespace stretto::preload {
namespace {

using Trailer = std::uint16_t;
/// The block follows, and the frame begins with its length.
constexpr Trailer follows = UINT16_MAX;
constexpr std::size_t shortest_frame = 16;

std::size_t frame_bytes(std::uint16_t remembered) { return shortest_frame + remembered; }

bool fits(std::size_t length, std::size_t frame) { return length + sizeof(Trailer) <= frame; }

/// Sizes the next frame. Beyond a few KiB, the copies would cost more than a second round.
void remember(std::uint16_t& remembered, std::size_t length, int frames) {
  const std::size_t frame = frame_bytes(remembered);
  if (fits(length, frame) && frame <= 2 * length + 2 * shortest_frame) return;
  const std::size_t wanted =
      std::max(detail::round_up(length + sizeof(Trailer), 8), shortest_frame);
  const bool is_short = length <= 2 * detail::kib && wanted * frames <= 32 * detail::kib;
  remembered = is_short ? wanted - shortest_frame : 0;
}

void fill_frame(std::byte* frame, std::size_t bytes, const Side& side, const Block& block) {
  const Trailer trailer = fits(block.bytes, bytes) ? block.bytes : follows;
  if (trailer == follows) {
    std::memcpy(frame, &block.bytes, sizeof block.bytes);
  } else {
    side.read(block, 0, block.bytes, frame);
  }
  std::memcpy(frame + bytes - sizeof trailer, &trailer, sizeof trailer);
}

/// Returns the length of the frame's block, and stores the block if it is there.
std::size_t empty_frame(const std::byte* frame, std::size_t bytes, Transfer& transfer, int sender) {
  const Block& room = transfer.out.block_for(sender);
  Trailer trailer = 0;
  std::memcpy(&trailer, frame + bytes - sizeof trailer, sizeof trailer);
  std::size_t length = trailer;
  if (fits(length, bytes)) {
    transfer.out.write(room, 0, std::min(length, room.bytes), frame);
  } else {
    std::memcpy(&length, frame, sizeof length);
  }
  transfer.check_room(sender, length, room.bytes);
  return length;
}

std::size_t piece_of(std::size_t length, std::size_t done) {
  return length > done ? std::min(length - done, piece_bytes(1)) : 0;
}

}  // namespace

std::uint16_t& FromRoot::remembered() const {
  Channel& channel = *transfer_.channel;
  return transfer_.kind == STRETTO_BCAST ? channel.bcast_frame : channel.scatter_frame;
}

void FromRoot::send_frames(stretto_request** request) {
  const std::size_t bytes = frame_bytes(remembered());
  const std::size_t blocks = in_.blocks.size();
  const auto root = static_cast<std::size_t>(transfer_.root);
  stretto_comm* comm = transfer_.channel->comm.get();
  frame_ = transfer_.packed_in.reserve(std::max<std::size_t>(blocks, 1) * bytes);
  for (std::size_t i = 0; i < blocks; ++i) {
    if (blocks == 1 || i != root) fill_frame(frame_ + i * bytes, bytes, in_, in_.blocks[i]);
  }
  check(transfer_.kind == STRETTO_BCAST
            ? stretto_bcast(comm, frame_, bytes, STRETTO_U8, transfer_.root, request)
            : stretto_scatter(comm, frame_, frame_ + (blocks != 0 ? root * bytes : 0), bytes,
                              STRETTO_U8, transfer_.root, request));
}

std::size_t FromRoot::open_frame() {
  const bool is_bcast = transfer_.kind == STRETTO_BCAST;
  const std::size_t bytes = frame_bytes(remembered());
  std::size_t length = transfer_.longest;
  if (in_.blocks.empty()) {
    length = empty_frame(frame_, bytes, transfer_, transfer_.root);
    if (length < transfer_.longest && is_bcast && process.refuses_short_broadcasts) {
      transfer_.fail_for_length(transfer_.root, length, transfer_.longest);
    }
  } else if (!is_bcast && fits(length, bytes)) {
    transfer_.move_own_block(in_);
  }
  remember(remembered(), length, is_bcast ? 1 : transfer_.channel->size);
  return fits(length, bytes) ? 0 : length;
}

bool FromRoot::step(stretto_request** request) {
  if (frame_ == nullptr) {
    send_frames(request);
    return true;
  }
  if (!second_round_) {
    const std::size_t length = open_frame();
    if (length == 0) return false;
    second_round_.emplace(transfer_, in_, length);
  }
  return second_round_->step(request);
}

Pairwise::Pairwise(Transfer& transfer)
    : transfer_(transfer), in_(&transfer.source()), last_(transfer.channel->size) {
  Channel& channel = *transfer.channel;
  const bool is_root = channel.rank == transfer.root;
  const bool is_rooted = transfer.kind != STRETTO_ALL_TO_ALL_V;
  gives_ = !is_rooted || is_root == (transfer.kind == STRETTO_SCATTER_V);
  takes_ = !is_rooted || !gives_;
  if (is_rooted && !is_root) {
    first_ = transfer.root;
    last_ = first_ + 1;
  }
  channel.frames_to.resize(channel.size);
  channel.frames_from.resize(channel.size);
  transfer.numbers.resize(2 * static_cast<std::size_t>(channel.size));
}

void Pairwise::send_frames(stretto_request** request) {
  const Channel& channel = *transfer_.channel;
  std::size_t given = 0;
  std::size_t taken = 0;
  for (int peer = first_; peer < last_; ++peer) {
    given += to()[peer] = gives_ && peer != channel.rank ? frame_bytes(channel.frames_to[peer]) : 0;
    taken += from()[peer] =
        takes_ && peer != channel.rank ? frame_bytes(channel.frames_from[peer]) : 0;
  }
  std::byte* in = transfer_.packed_in.reserve(given);
  std::byte* out = transfer_.packed_out.reserve(taken);
  std::byte* frame = in;
  for (int peer = first_; peer < last_; frame += to()[peer++]) {
    if (to()[peer] != 0) fill_frame(frame, to()[peer], *in_, in_->block_for(peer));
  }
  stretto_comm* comm = channel.comm.get();
  const stretto_blocks in_blocks{to(), nullptr};
  const stretto_blocks out_blocks{from(), nullptr};
  const int root = transfer_.root;
  check(transfer_.kind == STRETTO_ALL_TO_ALL_V
            ? stretto_all_to_all_v(comm, in, in_blocks, out, out_blocks, STRETTO_U8, request)
        : transfer_.kind == STRETTO_SCATTER_V
            ? stretto_scatter_v(comm, in, in_blocks, out, taken, STRETTO_U8, root, request)
            : stretto_gather_v(comm, in, given, out, out_blocks, STRETTO_U8, root, request));
}

bool Pairwise::open_frames() {
  Channel& channel = *transfer_.channel;
  const std::byte* frame = transfer_.packed_out.data();
  // In place, a block that has come in its frame would overwrite one that has yet to go.
  for (int peer = first_; peer < last_ && transfer_.is_in_place && gives_ && takes_; ++peer) {
    const std::size_t bytes = in_->block_for(peer).bytes;
    if (fits(bytes, to()[peer]) || !fits(bytes, from()[peer])) continue;
    in_ = &transfer_.copy_in();
    break;
  }
  bool has_more = false;
  const auto note = [&](std::size_t& listed, std::uint16_t& remembered, std::size_t length) {
    listed = fits(length, listed) ? 0 : length;
    has_more |= listed != 0;
    remember(remembered, length, channel.size);
  };
  for (int peer = first_; peer < last_; ++peer) {
    if (to()[peer] != 0) note(to()[peer], channel.frames_to[peer], in_->block_for(peer).bytes);
    if (const std::size_t bytes = from()[peer]) {
      note(from()[peer], channel.frames_from[peer], empty_frame(frame, bytes, transfer_, peer));
      frame += bytes;
    }
  }
  return has_more;
}

// In each turn of an all-to-all, a rank is its partner's partner.
int Pairwise::partner() const {
  const Channel& channel = *transfer_.channel;
  return gives_ && takes_ ? (turn_ + channel.size - channel.rank) % channel.size : first_ + turn_;
}

bool Pairwise::send_piece(stretto_request** request) {
  const int peer = partner();
  const std::size_t given = piece_of(to()[peer], done_);
  const std::size_t taken = piece_of(from()[peer], done_);
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  if (given != 0) {
    const Block& block = in_->block_for(peer);
    in = displaced(block.address, static_cast<std::ptrdiff_t>(done_));
    if (in_->layout != nullptr || (transfer_.is_in_place && takes_)) {
      in_->read(block, done_, given, transfer_.packed_in.reserve(given));
      in = transfer_.packed_in.data();
    }
  }
  packs_out_ = false;
  if (taken != 0) {
    const Block& room = transfer_.out.block_for(peer);
    packs_out_ = transfer_.out.layout != nullptr || room.bytes < from()[peer];
    out = packs_out_ ? transfer_.packed_out.reserve(taken) : room.address + done_;
  }
  stretto_comm* comm = transfer_.channel->comm.get();
  if (given != 0 && taken != 0) {
    check(stretto_send_recv(comm, in, given, peer, 0, out, taken, peer, 0, STRETTO_U8, nullptr,
                            request));
  } else if (given != 0) {
    check(stretto_send(comm, in, given, STRETTO_U8, peer, 0, request));
  } else if (taken != 0) {
    check(stretto_recv(comm, out, taken, STRETTO_U8, peer, 0, nullptr, request));
  }
  return given != 0 || taken != 0;
}

void Pairwise::store_piece() {
  const Block& room = transfer_.out.block_for(partner());
  const std::size_t bytes = piece_of(std::min(from()[partner()], room.bytes), done_);
  transfer_.out.write(room, done_, bytes, transfer_.packed_out.data());
}

bool Pairwise::step(stretto_request** request) {
  switch (phase_) {
    case beginning:
      send_frames(request);
      phase_ = framing;
      return true;
    case framing:
      if (!open_frames()) turn_ = last_ - first_;
      phase_ = moving;
      break;
    case moving:
      if (packs_out_) store_piece();
      done_ += piece_bytes(1);
  }
  for (; turn_ < last_ - first_; ++turn_, done_ = 0) {
    if (send_piece(request)) return true;
  }
  transfer_.move_own_block(*in_);
  return false;
}

}  // namespace stretto::preload
