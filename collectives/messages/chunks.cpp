#include "collectives/messages/chunks.hpp"

#include <algorithm>

#include "support/codes/kinds.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t converted_chunk_bytes = 2 * mib;

/// Lengths are in bytes of the caller's buffer.
Cut cut_for(const Call& call, std::size_t bytes, std::size_t chunk_bytes, int device) {
  if (!is_compressed(call)) return {.pieces = {bytes, chunk_bytes}, .device = device};
  return {{bytes / sizeof(float), chunk_bytes / sizeof(float)},
          sizeof(float),
          static_cast<stretto_type>(call.wire),
          1,
          device};
}

std::size_t chunks_in(const Cut& cut) { return cut.pieces.count() == 0 ? 0 : cut.pieces.size(); }

}  // namespace

ChunkSender::ChunkSender(Messenger& messenger, TransferOwner& owner, const Call& call, int device,
                         bool follows_gpu)
    : messenger_(messenger),
      owner_(owner),
      peer_(call.peer),
      tag_(messenger.next_chunk_tag()),
      is_plain_(!follows_gpu && !is_compressed(call)),
      cut_(cut_for(call, call.input_count * call.element_bytes,
                   is_plain_ ? longest_message_bytes : converted_chunk_bytes, device)),
      reader_(call.input, cut_),
      chunk_count_(chunks_in(cut_)),
      chunks_(is_plain_ ? chunk_count_ : 1) {
  const Fabric& fabric = messenger.fabric();
  // A send that is short enough to be eager must still end before its receive is posted.
  if (RelayedMessage::suits(call, call.input, device) &&
      fabric.is_local(messenger.monitor().members()[peer_].peer) &&
      cut_.pieces.count() * cut_.piece_element_bytes() > fabric.local()->table().eager_bytes) {
    relayed_ = std::make_unique<RelayedSend>(messenger, owner, call, tag_, device);
  }
}

MessageHeader ChunkSender::header() const {
  return {messenger_.plain_header().history, cut_.pieces.count() * cut_.element_bytes,
          static_cast<std::uint32_t>(cut_.pieces.longest() * cut_.element_bytes), tag_};
}

void ChunkSender::post(Transfer& chunk, const void* data) {
  chunk = {&owner_, peer_, tag_, data, cut_.piece_bytes(next_++)};
  messenger_.post_send(chunk, {.channel = Channel::chunks, .signature = {}});
}

void ChunkSender::start_plain_chunks() {
  while (is_plain_ && !has_started_all()) post(chunks_[next_], reader_.open(next_));
}

bool ChunkSender::advance(Lock& lock, bool& is_working) {
  if (relayed_ != nullptr && !relayed_->is_refused()) {
    const bool advanced = relayed_->advance(lock, is_working);
    if (relayed_->is_done()) next_ = chunk_count_;
    return advanced;
  }
  if (has_started_all() || chunks_.front().is_pending) return false;
  const void* data = nullptr;
  {
    const Working working(lock, is_working);
    data = reader_.open(next_);
  }
  post(chunks_.front(), data);
  return true;
}

bool ChunkSender::is_pending() const {
  return std::ranges::any_of(chunks_, &Transfer::is_pending) ||
         (relayed_ && relayed_->is_pending());
}

void ChunkSender::cancel() {
  for (Transfer& chunk : chunks_) messenger_.cancel(chunk);
  if (relayed_ != nullptr) relayed_->cancel();
}

ChunkReceiver::ChunkReceiver(Messenger& messenger, TransferOwner& owner, const Call& call,
                             int device, const Envelope& header)
    : messenger_(messenger),
      cut_(cut_for(call, header.header.bytes, header.header.chunk_bytes, device)),
      writer_(call.output, cut_),
      chunk_count_(chunks_in(cut_)),
      chunk_(&owner, header.source, header.header.chunk_tag, nullptr, 0) {
  if (header.may_be_relayed != 0)
    relayed_ = std::make_unique<RelayedReceive>(messenger, owner, call, device, header);
}

void ChunkReceiver::cancel() {
  messenger_.cancel(chunk_);
  if (relayed_ != nullptr) relayed_->cancel();
}

bool ChunkReceiver::advance(Lock& lock, bool& is_working) {
  if (relayed_ != nullptr && !relayed_->is_refused()) {
    const bool advanced = relayed_->advance(lock, is_working);
    if (relayed_->is_done()) closed_ = chunk_count_;
    return advanced;
  }
  if (is_done() || chunk_.is_pending) return false;
  void* place = nullptr;
  {
    const Working working(lock, is_working);
    if (closed_ < opened_) writer_.close(closed_);
    if (opened_ < chunk_count_) place = writer_.open(opened_);
  }
  closed_ = opened_;
  if (is_done()) return true;
  chunk_.data = place;
  chunk_.bytes = cut_.piece_bytes(opened_++);
  messenger_.post_receive(chunk_, Channel::chunks);
  return true;
}

}  // namespace stretto::detail
