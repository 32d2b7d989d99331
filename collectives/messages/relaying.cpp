#include "collectives/messages/relaying.hpp"

#include "collectives/devices/loader.hpp"
#include "support/codes/types.hpp"

namespace stretto::detail {

bool RelayedMessage::suits(const Call& call, const void* buffer, int device) {
  return device != on_host && require_gpu().has_kernels(device) &&
         (!is_compressed(call) || reinterpret_cast<std::uintptr_t>(buffer) % sizeof(float) == 0);
}

// Answers travel against the chunks, so their tags are apart from those that the receiver gives
// out.
RelayedMessage::RelayedMessage(Messenger& messenger, TransferOwner& owner, const Call& call,
                               int peer, int tag, std::size_t bytes, int device,
                               Conversion if_compressed)
    : messenger_(messenger),
      device_(device),
      shrinkage_(is_compressed(call) ? sizeof(float) / type_of(call.wire).bytes : 1),
      bytes_(bytes / shrinkage_),
      shown_(&owner, peer, tag, &piece_, sizeof piece_),
      answered_(&owner, peer, tag | Messenger::chunk_tags, &goes_on_, sizeof goes_on_),
      mover_(device, is_compressed(call) ? if_compressed : Conversion::none,
             static_cast<stretto_type>(call.wire)) {}

void RelayedMessage::send(Transfer& transfer) {
  messenger_.post_send(transfer, {.channel = Channel::chunks, .signature = {}});
}

void RelayedMessage::cancel() {
  messenger_.cancel(shown_);
  messenger_.cancel(answered_);
}

RelayedSend::RelayedSend(Messenger& messenger, TransferOwner& owner, const Call& call, int tag,
                         int device)
    : RelayedMessage(messenger, owner, call, call.peer, tag, call.input_count * call.element_bytes,
                     device, Conversion::narrow),
      input_(static_cast<const char*>(call.input)) {}

bool RelayedSend::advance(Lock& lock, bool& is_working) {
  if (is_pending() || is_done() || is_refused()) return false;
  if (state_ == State::starting || is_copying()) {
    if (is_copying() && !mover_.has_finished()) return false;
    if (is_copying()) send(shown_);
    receive(answered_);
    state_ = State::listening;
  } else if (goes_on_ == 0 || moved_ == bytes_) {
    if (relay_) relay_->give_back();
    state_ = goes_on_ == 0 ? State::refused : State::done;
  } else {
    {
      const Working working(lock, is_working);
      start_piece();
    }
    state_ = piece_.bytes != 0 ? State::copying : State::refused;
    if (is_refused()) send(shown_);
  }
  return true;
}

// The relay is borrowed only now, so that sends which wait for their receives hold none.
void RelayedSend::start_piece() {
  if (!relay_) relay_ = Relay::borrow(device_, bytes_);
  if (!relay_) return;
  piece_ = {
      {process_id(), device_}, relay_->describe(), std::min(bytes_ - moved_, relay_->bytes())};
  mover_.add({input_ + moved_ * shrinkage_, relay_->data(), piece_.bytes});
  mover_.start();
  moved_ += piece_.bytes;
}

RelayedReceive::RelayedReceive(Messenger& messenger, TransferOwner& owner, const Call& call,
                               int device, const Envelope& header)
    : RelayedMessage(messenger, owner, call, header.source, header.header.chunk_tag,
                     header.header.bytes, device, Conversion::widen),
      output_(static_cast<char*>(call.output)),
      suits_(suits(call, output_, device)) {}

bool RelayedReceive::advance(Lock& lock, bool& is_working) {
  if (is_pending() || is_done() || is_refused()) return false;
  if (state_ == State::starting) {
    answer(suits_);
  } else if (is_copying()) {
    if (!mover_.has_finished()) return false;
    answer(true);
  } else if (piece_.bytes == 0) {
    state_ = State::refused;
  } else {
    bool has_started = false;
    {
      const Working working(lock, is_working);
      has_started = start_piece();
    }
    has_started ? void(state_ = State::copying) : answer(false);
  }
  return true;
}

void RelayedReceive::answer(bool goes_on) {
  goes_on_ = goes_on ? 1 : 0;
  send(answered_);
  state_ = !goes_on ? State::refused : moved_ == bytes_ ? State::done : State::listening;
  if (state_ == State::listening) receive(shown_);
}

bool RelayedReceive::start_piece() {
  if (piece_.bytes > bytes_ - moved_) raise(ErrorCode::system, "a peer showed a damaged piece");
  if (piece_.owner.process == process_id()) {
    held_ = hold_own(piece_.relay.allocation);  // since a sender that fails lets go of it
    if (held_ == nullptr) return false;
  }
  const char* relay = mappings_.reach(device_, piece_.owner, piece_.relay);
  if (relay == nullptr) return false;
  mover_.add({relay, output_ + moved_ * shrinkage_, piece_.bytes});
  mover_.start();
  moved_ += piece_.bytes;
  return true;
}

}  // namespace stretto::detail
