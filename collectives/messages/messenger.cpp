#include "collectives/messages/messenger.hpp"

namespace stretto::detail {
namespace {

void match(const Arrival& arrival, Transfer& receive) {
  receive.peer = arrival.envelope.source;
  ++receive.owner->activity;
  receive.owner->matched(arrival, receive);
}

/// For a user's message that was kept, perhaps before this rank had made the sender's last call.
/// If it is false, the communicator has failed and the message is gone.
bool is_in_step(Monitor& monitor, const Envelope& envelope) {
  monitor.compare_history(envelope.source, envelope.header.history);
  return !monitor.has_failed();
}

}  // namespace

Streams& Messenger::streams() {
  if (streams_ == nullptr) streams_ = std::make_unique<Streams>(monitor_);
  return *streams_;
}

void Messenger::post_send(Transfer& send, Envelope envelope) {
  send.is_pending = true;
  send.channel = envelope.channel;
  ++send.owner->pending;
  const Member& member = members_[send.peer];
  if (fabric_.has_losses() && fabric_.loss_of(member.peer)) {
    monitor_.fail_for_loss(send.peer, fmt::format("rank {} has a message for it", members_.rank()));
    return;
  }
  envelope.group = member.group;
  envelope.source = members_.rank();
  envelope.tag = send.tag;
  fabric_.send(member.peer, envelope, send);
}

void Messenger::post_receive(Transfer& receive, Channel channel) {
  receive.is_pending = true;
  receive.channel = channel;
  ++receive.owner->pending;
  Mailbox& box = mailbox(channel);
  while (KeptArrival* kept = box.find(receive.peer, receive.tag)) {
    if (members_.is_stranger(kept->envelope.source, kept->peer)) {
      drop(box, kept);  // it came before the members were known
      continue;
    }
    if (channel == Channel::user && !is_in_step(monitor_, kept->envelope)) return;
    box.remove(kept);
    match(*kept, receive);
    return fabric_.release(kept);
  }
  box.post(receive);
}

void Messenger::cancel(Transfer& transfer) {
  if (transfer.is_posted) mailbox(transfer.channel).withdraw(transfer);
  if (transfer.is_pending && transfer.channel == Channel::stream && streams_ != nullptr)
    streams_->withdraw(transfer);
  fabric_.cancel(transfer);
}

const Arrival* Messenger::find(int source, int tag) {
  return mailbox(Channel::user).find(source, tag);
}

bool Messenger::try_receive_kept(const Call& call, KeptArrival& kept, Status& status) {
  if (members_.is_stranger(kept.envelope.source, kept.peer) ||
      !is_in_step(monitor_, kept.envelope) || !receive_plainly(call, kept, status)) {
    return false;
  }
  mailbox(Channel::user).remove(&kept);
  fabric_.release(&kept);
  fabric_.settle();
  return true;
}

void Messenger::sort(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  if (members_.is_stranger(envelope.source, arrival.peer) || envelope.channel == Channel::credit)
    return fabric_.drop(arrival);
  if (envelope.channel == Channel::notice) return monitor_.read_notice(arrival);
  if (envelope.channel == Channel::user)
    monitor_.compare_history(envelope.source, envelope.header.history);
  if (monitor_.has_failed()) return fabric_.drop(arrival);
  if (envelope.channel == Channel::stream) return streams().arrived(arrival);
  Mailbox& box = mailbox(envelope.channel);
  if (Transfer* receive = box.take_receive(arrival)) return match(arrival, *receive);
  box.keep(fabric_.keep(arrival));
  if (envelope.channel == Channel::collective)
    monitor_.compare_call(envelope.source, envelope.signature);
}

void Messenger::drop(Mailbox& box, KeptArrival* kept) {
  box.remove(kept);
  fabric_.drop(*kept);
  fabric_.release(kept);
}

void Messenger::drop_unexpected() {
  for (Mailbox& box : mailboxes_) {
    while (KeptArrival* kept = box.unexpected().front()) drop(box, kept);
  }
  if (streams_ != nullptr) fabric_.tasks().wake(*streams_);
}

void Messenger::close() {
  drop_unexpected();
  if (streams_ != nullptr) streams_->close();
}

// The envelope is a copy, because failing drops the message.
void Messenger::fail_for_leftover(Envelope envelope) {
  monitor_.compare_call(envelope.source, envelope.signature);
  monitor_.fail(ErrorCode::mismatch,
                fmt::format("mismatch in {}: rank {} sent what rank {} did not expect",
                            describe_call(envelope.signature), envelope.source, members_.rank()));
}

// Later messages are for later calls, so a leftover soon becomes the oldest.
void Messenger::check_unclaimed(std::uint32_t call) {
  const KeptArrival* oldest = mailbox(Channel::collective).unexpected().front();
  if (oldest != nullptr && !members_.is_stranger(oldest->envelope.source, oldest->peer) &&
      !CallHistory::is_before(call, oldest->envelope.signature.call)) {
    fail_for_leftover(oldest->envelope);
  }
}

void Messenger::check_none_left() {
  const KeptArrival* leftover =
      mailbox(Channel::collective).unexpected().find_slowly([&](const KeptArrival& kept) {
        return could_go_unnoticed(kept) && !members_.is_stranger(kept.envelope.source, kept.peer) &&
               kept.envelope.signature.call < first_start_up_call;
      });
  if (leftover != nullptr) fail_for_leftover(leftover->envelope);
}

}  // namespace stretto::detail
