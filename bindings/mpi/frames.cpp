#include "bindings/mpi/frames.hpp"

#include <utility>

#include "bindings/mpi/process.hpp"

namespace stretto::preload {
namespace {

struct Trailer {
  /// In place of a length: the block follows, and the frame begins with its length.
  static constexpr unsigned follows = (1U << 14U) - 1;

  std::uint16_t length : 14;
  /// Whether the sender has blocks that follow: 0 if none, 1 if they are one piece each, 2 if
  /// longer.
  std::uint16_t more : 2;
};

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

void fill_frame(std::byte* frame, std::size_t bytes, const Side& side, const Block& block,
                unsigned more = 0) {
  Trailer trailer{Trailer::follows, static_cast<std::uint16_t>(more)};
  if (fits(block.bytes, bytes)) {
    trailer.length = block.bytes;
    side.read(block, 0, block.bytes, frame);
  } else {
    std::memcpy(frame, &block.bytes, sizeof block.bytes);
  }
  std::memcpy(frame + bytes - sizeof trailer, &trailer, sizeof trailer);
}

Trailer trailer_of(const std::byte* frame, std::size_t bytes) {
  Trailer trailer{};
  std::memcpy(&trailer, frame + bytes - sizeof trailer, sizeof trailer);
  return trailer;
}

/// Returns the length of the frame's block, and stores the block if it is there.
std::size_t empty_frame(const std::byte* frame, std::size_t bytes, Transfer& transfer, int sender) {
  const Block& room = transfer.out.block_for(sender);
  std::size_t length = trailer_of(frame, bytes).length;
  if (fits(length, bytes)) {
    transfer.out.write(room, 0, std::min(length, room.bytes), frame);
  } else {
    std::memcpy(&length, frame, sizeof length);
  }
  transfer.check_room(sender, length, room.bytes);
  return length;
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
  transfer.pair_lists.resize(2 * static_cast<std::size_t>(channel.size));
}

void Pairwise::send_frames(stretto_request** request) {
  const Channel& channel = *transfer_.channel;
  std::size_t given = 0;
  std::size_t taken = 0;
  for (int peer = first_; peer < last_; ++peer) {
    const bool is_other = peer != channel.rank;
    given += to()[peer] = gives_ && is_other ? frame_bytes(channel.frames_to[peer]) : 0;
    taken += from()[peer] = takes_ && is_other ? frame_bytes(channel.frames_from[peer]) : 0;
    const std::size_t length = to()[peer] != 0 ? in_->block_for(peer).bytes : 0;
    if (length != 0 && !fits(length, to()[peer])) longest_ = std::max(longest_, length);
  }
  const unsigned more = longest_ == 0 ? 0 : longest_ <= piece_bytes(channel.size) ? 1 : 2;
  std::byte* in = transfer_.packed_in.reserve(given);
  std::byte* out = transfer_.packed_out.reserve(taken);
  std::byte* frame = in;
  for (int peer = first_; peer < last_; frame += to()[peer++]) {
    if (to()[peer] != 0) fill_frame(frame, to()[peer], *in_, in_->block_for(peer), more);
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

void Pairwise::open_frames() {
  Channel& channel = *transfer_.channel;
  const std::byte* frame = transfer_.packed_out.data();
  // In place, a block that has come in its frame would overwrite one that has yet to go.
  for (int peer = first_; peer < last_ && transfer_.is_in_place && gives_ && takes_; ++peer) {
    const std::size_t bytes = in_->block_for(peer).bytes;
    if (fits(bytes, to()[peer]) || !fits(bytes, from()[peer])) continue;
    in_ = &transfer_.copy_in();
    break;
  }
  const auto note = [&](std::size_t& listed, std::uint16_t& remembered, std::size_t length) {
    listed = fits(length, listed) ? 0 : length;
    remember(remembered, length, channel.size);
  };
  for (int peer = first_; peer < last_; ++peer) {
    if (to()[peer] != 0) note(to()[peer], channel.frames_to[peer], in_->block_for(peer).bytes);
    if (const std::size_t bytes = from()[peer]) {
      const unsigned more = trailer_of(frame, bytes).more;
      if (more != 0) longest_ = std::max(longest_, piece_bytes(channel.size) + more - 1);
      note(from()[peer], channel.frames_from[peer], empty_frame(frame, bytes, transfer_, peer));
      frame += bytes;
    }
  }
}

bool Pairwise::gather_by_messages(stretto_request** request) {
  const Side& side = gives_ ? *in_ : transfer_.out;
  const std::size_t* lengths = gives_ ? to() : from();
  if (packs_out_ && side.blocks[first_].bytes > done_) {
    const Block& room = side.blocks[first_];
    side.write(room, done_, std::min(moving_, room.bytes - done_), transfer_.packed_out.data());
  }
  for (done_ += moving_; done_ == lengths[first_]; done_ = 0) {
    if (++first_ == last_) return false;
  }
  moving_ = std::min(lengths[first_] - done_, piece_bytes(1));
  const Block& block = side.block_for(first_);
  const bool packs = side.layout != nullptr || block.bytes < lengths[first_];
  std::byte* data = !packs ? block.address + done_ : transfer_.packed_out.reserve(moving_);
  if (packs && gives_) side.read(block, done_, moving_, data);
  packs_out_ = packs && takes_;
  stretto_comm* comm = transfer_.channel->comm.get();
  check(gives_ ? stretto_send(comm, data, moving_, STRETTO_U8, first_, 0, request)
               : stretto_recv(comm, data, moving_, STRETTO_U8, first_, 0, nullptr, request));
  return true;
}

bool Pairwise::step(stretto_request** request) {
  if (phase_ == beginning) {
    send_frames(request);
    phase_ = framing;
    return true;
  }
  if (std::exchange(phase_, following) == framing) {
    open_frames();
    // A rank copies its own block while it would otherwise wait.
    if (takes_) transfer_.move_own_block(*in_);
    const bool gathers = transfer_.kind == STRETTO_GATHER || transfer_.kind == STRETTO_GATHER_V;
    if (longest_ != 0 && (!gathers || transfer_.channel->size == 2)) {
      second_round_.emplace(transfer_, *in_, longest_, InPieces::Pairs{to(), from()});
    }
  }
  if (longest_ != 0 &&
      (second_round_ ? second_round_->step(request) : gather_by_messages(request))) {
    return true;
  }
  if (!takes_) transfer_.move_own_block(*in_);
  return false;
}

}  // namespace stretto::preload
