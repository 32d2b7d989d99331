#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"
#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t chunk_elements = compression_chunk_bytes / sizeof(f16);

bool sends(const Call& call) {
  return is(call, Verb::send) || is(call, Verb::send_recv) || is(call, Verb::stream_put);
}
bool receives(const Call& call) { return is(call, Verb::recv) || is(call, Verb::send_recv); }

/// In a user's message, 0 stands for "not compressed".
std::uint8_t wire_of(const Call& call) { return is_compressed(call) ? call.wire : 0; }

/// The message's length once it has been received, and widened if it is compressed.
std::size_t bytes_of(const Arrival& arrival) {
  const stretto_signature& signature = arrival.envelope.signature;
  return signature.wire != 0 ? signature.count * sizeof(float) : arrival.bytes;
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
  if (is_compressed(call)) {
    for (Flow* flow : {&operation.send, &operation.receive}) {
      flow->done = flow->total = 0;
      flow->has_chunk = false;
      flow->remainder_tag = -1;
    }
    operation.send.total = call.input_count;
    compressed_.push(&operation);
    fabric_->activate(*this);
    return;
  }
  ++operation.pending;  // so that it cannot finish before both halves have started
  if (is(call, Verb::pull)) streams_.pull(receive);
  if (sends(call)) post_send(send, is(call, Verb::stream_put) ? Channel::stream : Channel::user);
  if (receives(call)) post_receive(receive, Channel::user);
  if (!is(call, Verb::probe)) completed(operation);
}

// The first chunk is matched like any message. It gives the whole length and a tag for the rest.
bool Group::advance_compressed(Operation& operation) {
  const Call& call = operation.call;
  const auto wire = static_cast<stretto_type>(call.wire);
  const std::uint64_t activity = operation.activity;

  Flow& out = operation.send;
  if (sends(call) && !out.transfer.is_pending && (out.remainder_tag < 0 || out.done < out.total)) {
    const bool is_first = out.remainder_tag < 0;
    if (is_first) out.remainder_tag = last_remainder_tag_ = (last_remainder_tag_ + 1) % (1 << 30);
    const std::size_t count = std::min(chunk_elements, out.total - out.done);
    Transfer& send = out.transfer;
    send.data = out.chunk.reserve(send.bytes = count * sizeof(f16));
    send.tag = is_first ? call.tag : out.remainder_tag;
    send.signature = {out.total, static_cast<std::uint32_t>(out.remainder_tag), 0, 0, 0, 0, 0,
                      call.wire};
    narrow(kernels_, wire, static_cast<const float*>(call.input) + out.done, send.data, count);
    out.done += count;
    post_send(send, is_first ? Channel::user : Channel::remainder);
  }

  Flow& in = operation.receive;
  Transfer& receive = in.transfer;
  if (in.has_chunk && !receive.is_pending) {
    in.total = receive.signature.count;
    in.remainder_tag = static_cast<int>(receive.signature.call);
    const std::size_t count = receive.bytes / sizeof(f16);
    widen(kernels_, wire, receive.data, static_cast<float*>(call.output) + in.done, count);
    in.done += count;
    in.has_chunk = false;
    ++operation.activity;
  }
  if (receives(call) && !in.has_chunk && (in.remainder_tag < 0 || in.done < in.total)) {
    receive.bytes = std::min(chunk_elements, call.output_count - in.done) * sizeof(f16);
    receive.data = in.chunk.reserve(receive.bytes);
    if (in.remainder_tag >= 0) receive.tag = in.remainder_tag;
    in.has_chunk = true;
    post_receive(receive, in.remainder_tag < 0 ? Channel::user : Channel::remainder);
  }

  if (operation.pending == 0 && out.done == out.total && !in.has_chunk) {
    finish(operation);
    return true;
  }
  compressed_.push(&operation);
  return operation.activity != activity;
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
  if (theirs.wire != wire_of(call)) return refuse("is not compressed as the receive is");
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
  if (--operation.pending == 0 && !is_collective(operation.call) &&
      !is_compressed(operation.call) && !has_failed()) {
    finish(operation);
  }
}

void Group::drop(Arrival* kept) {
  fabric_->deliver(*kept, nullptr);
  fabric_->release(kept);
}

void Group::check_unclaimed(const stretto_signature& call, bool is_finished) {
  if (!is_finished || (size() > small_job && call.call % small_job != 0)) return;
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
