#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"
#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {
namespace {

bool sends(const Call& call) { return is(call, Verb::send) || is(call, Verb::send_recv); }
bool receives(const Call& call) { return is(call, Verb::recv) || is(call, Verb::send_recv); }

/// In a user's message, 0 stands for "not compressed".
std::uint8_t wire_of(const Call& call) { return is_compressed(call) ? call.wire : 0; }

bool is_header(const Arrival& arrival) { return arrival.envelope.signature.detail != 0; }

/// A user's message's length, once all of it has been received.
std::size_t bytes_of(const Arrival& arrival) {
  return is_header(arrival) ? arrival.envelope.signature.count : arrival.bytes;
}

}  // namespace

void Group::start_messages(Operation& operation) {
  const Call& call = operation.call;
  Transfer& send = operation.send.transfer;
  Transfer& receive = operation.receive.transfer;
  receive = {.owner = &operation,
             .peer = operation.extras.source,
             .tag = is(call, Verb::pull) ? call.tag : operation.extras.source_tag,
             .data = call.output,
             .bytes = call.output_count * call.element_bytes};
  // A send only reads its buffer.
  send = {.owner = &operation,
          .peer = call.peer,
          .tag = call.tag,
          .data = const_cast<void*>(call.input),
          .bytes = call.input_count * call.element_bytes};
  const bool has_gpu = operation.site.has_gpu();
  if (is(call, Verb::stream_put) && has_gpu) {
    // A put is one message, which must keep its place among the others.
    step_by_step(operation);
    operation.site.wait(settings_.timeout);
    send.data = const_cast<void*>(operation.send.window().read(send.data, send.bytes));
  } else if (is(call, Verb::pull) && has_gpu) {
    receive_through_window(operation, receive.bytes);
  }
  ++operation.pending;  // so that it cannot finish before both halves have started
  if (is(call, Verb::pull)) streams_.pull(receive);
  if (is(call, Verb::stream_put)) {
    post_send(send, Channel::stream);
  } else if (sends(call)) {
    const bool is_whole = !has_gpu && !is_compressed(call) && send.bytes <= longest_message_bytes;
    is_whole ? post_send(send, Channel::user) : send_in_chunks(operation);
  }
  if (receives(call)) post_receive(receive, Channel::user);
  if (!is(call, Verb::probe)) completed(operation);
}

void Group::post_send(Transfer& transfer, Channel channel) {
  transfer.is_pending = true;
  ++transfer.owner->pending;
  const Member& member = members_[transfer.peer];
  if (fabric_->has_losses() && fabric_->loss_of(member.peer)) {
    fail_for_loss(transfer.peer, fmt::format("rank {} has a message for it", rank_));
    return;
  }
  fabric_->send(member.peer, {member.group, rank_, transfer.tag, channel, 0, 0, transfer.signature},
                transfer);
}

void Group::post_receive(Transfer& transfer, Channel channel) {
  transfer.is_pending = true;
  ++transfer.owner->pending;
  while (Arrival* arrival = mailbox(channel).take(transfer.peer, transfer.tag)) {
    if (!is_from_stranger(*arrival)) {
      accept(*arrival, transfer);
      fabric_->release(arrival);
      return;
    }
    drop(arrival);  // it came before the members were known
  }
  mailbox(channel).post(transfer);
}

// A rank that a shrink left out may wake up and take itself for a member.
bool Group::is_from_stranger(const Arrival& arrival) const {
  const int source = arrival.envelope.source;
  return !members_.empty() && (source >= size() || members_[source].peer != arrival.peer);
}

void Group::arrived(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  if (is_from_stranger(arrival) || (has_failed() && envelope.channel != Channel::notice)) {
    fabric_->deliver(arrival, nullptr);
  } else if (envelope.channel == Channel::notice) {
    read_notice(arrival);
  } else if (envelope.channel == Channel::stream) {
    streams_.arrived(arrival);
  } else if (quick_receive_.call != nullptr && offer_to_quick_receive(arrival)) {
    return;
  } else if (Transfer* receive = mailbox(envelope.channel).take_receive(envelope)) {
    accept(arrival, *receive);
  } else {
    mailbox(envelope.channel).keep(fabric_->keep(arrival));
    if (envelope.channel == Channel::collective && !is_variable(envelope.signature.kind)) {
      compare_with_own(envelope.source, envelope.signature);
    }
  }
}

void Group::accept(const Arrival& arrival, Transfer& receive) {
  if (!fits(arrival, receive)) {
    fabric_->deliver(arrival, nullptr);
    return;
  }
  const Envelope& envelope = arrival.envelope;
  Operation& operation = *receive.owner;
  if (envelope.channel == Channel::user) {
    operation.status = {envelope.source, envelope.tag,
                        bytes_of(arrival) / operation.call.element_bytes};
    if (is_header(arrival)) {
      expect_chunks(operation, envelope.signature);
    } else if (operation.site.has_gpu()) {
      receive_through_window(operation, arrival.bytes);
    }
  }
  receive.peer = envelope.source;
  receive.bytes = arrival.bytes;
  receive.signature = envelope.signature;
  ++operation.activity;
  fabric_->deliver(arrival, &receive);
}

bool Group::fits(const Arrival& arrival, const Transfer& receive) {
  const Envelope& envelope = arrival.envelope;
  const stretto_signature& theirs = envelope.signature;
  const Call& call = receive.owner->call;
  const auto refuse = [&](std::string_view problem) {
    fail(ErrorCode::mismatch,
         fmt::format("mismatch in {}: rank {}'s message with tag {} {} on rank {}",
                     kind_names[call.kind], envelope.source, envelope.tag, problem, rank_));
    return false;
  };
  if (envelope.channel == Channel::collective) {
    if (!are_equal(theirs, receive.signature)) {
      // An earlier call's message tells more when set beside that call.
      if (!is_variable(theirs.kind)) compare_with_own(envelope.source, theirs);
      fail(ErrorCode::mismatch,
           describe_mismatch(rank_, receive.signature, envelope.source, theirs));
      return false;
    }
    return arrival.bytes == receive.bytes || refuse("does not follow the schedule");
  }
  if (envelope.channel == Channel::chunks)
    return arrival.bytes == receive.bytes || refuse("has a damaged chunk");
  if (theirs.wire != wire_of(call)) return refuse("is not compressed as the receive is");
  const bool is_sound = is_header(arrival)
                            ? arrival.bytes == 0 && theirs.detail <= longest_message_bytes &&
                                  theirs.detail % sizeof(float) == 0
                            : theirs.wire == 0;
  if (!is_sound) return refuse("has a damaged header");
  const std::size_t bytes = bytes_of(arrival);
  const std::size_t room = call.output_count * call.element_bytes;
  if (bytes > room || arrival.bytes > receive.bytes) {
    return refuse(fmt::format("has {} bytes, more than the {} of the receive", bytes, room));
  }
  if (bytes != room && bytes % call.element_bytes != 0) {
    return refuse(
        fmt::format("has {} bytes, which do not fill {}-byte elements", bytes, call.element_bytes));
  }
  return true;
}

void Group::completed(Operation& operation) {
  ++operation.activity;
  if (--operation.pending == 0 && !is_collective(operation.call) && !operation.is_stepped &&
      !has_failed()) {
    finish(operation);
  }
}

void Group::drop(Arrival* kept) {
  fabric_->deliver(*kept, nullptr);
  fabric_->release(kept);
}

void Group::check_unclaimed(const stretto_signature& call) {
  if (size() > small_job && call.call % small_job != 0) return;
  mailbox(Channel::collective).for_each_oldest([&](const Arrival& arrival) {
    const Envelope& envelope = arrival.envelope;
    if (CallHistory::is_before(call.call, envelope.signature.call)) return;
    compare_with_own(envelope.source, envelope.signature);
    fail(ErrorCode::mismatch,
         fmt::format("mismatch in {}: rank {} sent what rank {} did not expect",
                     describe_call(envelope.signature), envelope.source, rank_));
  });
}

std::optional<Status> Group::probe(const Call& call, bool wait) {
  check_process();
  Lock lock = fabric_->lock();
  Operation& operation = prepare(call, false);
  start(operation);
  const Arrival* found = nullptr;
  const auto is_done = [&] {
    found = mailbox(Channel::user).find(operation.extras.source, operation.extras.source_tag);
    return found != nullptr || operation.state == Operation::State::finished;
  };
  Waiter waiter(*fabric_, lock, this);
  if (wait) {
    waiter.wait(is_done, [&](Clock::time_point now) { supervise(operation, now, true); });
  } else if (!is_done()) {
    waiter.poll();
    fabric_->check_peers(Clock::now());
  }
  std::optional<Status> status;
  if (is_done() && found != nullptr) {
    status = {found->envelope.source, found->envelope.tag, bytes_of(*found) / call.element_bytes};
  }
  operation.pending = 0;
  if (operation.state == Operation::State::running) finish(operation);
  conclude(operation);
  return status;
}

}  // namespace stretto::detail
