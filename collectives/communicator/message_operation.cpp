#include "collectives/communicator/message_operation.hpp"

#include "support/codes/kinds.hpp"

namespace stretto::detail {
namespace {

/// In an envelope, 0 stands for "not compressed".
std::uint8_t wire_of(const Call& call) { return is_compressed(call) ? call.wire : 0; }

}  // namespace

MessageOperation::MessageOperation(Messenger& messenger, Lifecycle& lifecycle, const Call& call,
                                   std::unique_ptr<Locations> its_locations)
    : messenger_(messenger),
      lifecycle_(lifecycle),
      call_(call),
      source_(call.extras != nullptr ? call.extras->source : any_source),
      source_tag_(call.extras != nullptr ? call.extras->source_tag : call.tag) {
  call_.extras = nullptr;
  locations = std::move(its_locations);
}

bool MessageOperation::begin() {
  send_ = {this, call_.peer, call_.tag, call_.input, call_.input_count * call_.element_bytes};
  receive_ = {this, source_, source_tag_, call_.output, call_.output_count * call_.element_bytes};
  needs_turns_ = locations != nullptr;
  if (locations == nullptr) return false;
  try {
    locations->mark();
    locations->shadows().fetch();
    if (has_gpu() && is(call_, Verb::stream_put)) {
      // A put is one message, which must keep its place among the others.
      Lock lock = messenger_.fabric().lock();
      const Timeout timeout = messenger_.monitor().timeout();
      lock.unlock();
      locations->wait(timeout);
      bounce_ = BounceBuffer(devices().input);
      send_.data = const_cast<void*>(bounce_.read(send_.data, send_.bytes));
    } else if (has_gpu() && is(call_, Verb::pull)) {
      bounce_ = BounceBuffer(devices().output);
      receive_.data = bounce_.reserve(bounced_bytes_ = receive_.bytes);
    }
  } catch (...) {
    failure_to_begin_ = std::current_exception();
  }
  return false;
}

void MessageOperation::post_send() {
  if (is(call_, Verb::stream_put))
    return messenger_.post_send(send_, {.channel = Channel::stream, .signature = {}});
  if (!has_gpu() && !is_compressed(call_) && send_.bytes <= longest_message_bytes)
    return messenger_.post_send(send_, {.header = messenger_.plain_header()});
  chunk_sender_ = std::make_unique<ChunkSender>(messenger_, static_cast<TransferOwner&>(*this),
                                                call_, devices().input, has_gpu());
  needs_turns_ = true;
  send_.bytes = 0;
  messenger_.post_send(send_, {.wire = wire_of(call_),
                               .may_be_relayed = chunk_sender_->may_be_relayed(),
                               .header = chunk_sender_->header()});
  chunk_sender_->start_plain_chunks();
}

void MessageOperation::start(Lock& lock) {
  Monitor& monitor = messenger_.monitor();
  if (failure_to_begin_) monitor.fail_for(std::exchange(failure_to_begin_, nullptr));
  ++pending;  // so that it cannot finish before both halves have started
  try {
    const Kind& kind = kind_of(call_.kind);
    if (!monitor.has_failed() && is(call_, Verb::pull)) messenger_.streams().pull(receive_);
    if (!monitor.has_failed() && kind.has(Kind::sends) && send_.peer != null_rank) post_send();
    if (source_ == null_rank) {
      status = {.source = null_rank};
    } else if (!monitor.has_failed() && kind.has(Kind::matches)) {
      messenger_.post_receive(receive_, Channel::user);
    }
  } catch (const std::exception&) {
    monitor.fail_for(std::current_exception());
  }
  --pending;
  if (needs_turns_ || monitor.has_failed()) {
    take_turn(lock, 0);
  } else {
    transfer_ended();
  }
}

std::string MessageOperation::find_fault(const Arrival& arrival, const Transfer& receive) const {
  if (receive.channel == Channel::chunks)
    return arrival.bytes == receive.bytes ? "" : "has a damaged chunk";
  const Envelope& envelope = arrival.envelope;
  if (envelope.wire != wire_of(call_)) return "is not compressed as the receive is";
  const std::size_t chunk_bytes = envelope.header.chunk_bytes;
  const bool is_sound = chunk_bytes != 0 ? arrival.bytes == 0 && chunk_bytes % sizeof(float) == 0 &&
                                               chunk_bytes <= longest_message_bytes
                                         : envelope.wire == 0;
  if (!is_sound) return "has a damaged header";
  const std::size_t bytes = message_bytes(arrival);
  if (bytes > receive.bytes)
    return fmt::format("has {} bytes, more than the {} of the receive", bytes, receive.bytes);
  if (bytes != receive.bytes && bytes % call_.element_bytes != 0)
    return fmt::format("has {} bytes, which do not fill {}-byte elements", bytes,
                       call_.element_bytes);
  return {};
}

void MessageOperation::matched(const Arrival& arrival, Transfer& receive) {
  Fabric& fabric = messenger_.fabric();
  const Envelope& envelope = arrival.envelope;
  if (const std::string fault = find_fault(arrival, receive); !fault.empty()) {
    Monitor& monitor = messenger_.monitor();
    fabric.drop(arrival);
    monitor.fail(ErrorCode::mismatch,
                 fmt::format("mismatch in {}: rank {}'s message with tag {} {} on rank {}",
                             kind_of(call_.kind).name, envelope.source, envelope.tag, fault,
                             monitor.members().rank()));
    return;
  }
  if (receive.channel == Channel::chunks) return fabric.deliver(arrival, receive);
  const std::size_t bytes = message_bytes(arrival);
  status = {envelope.source, envelope.tag,
            bytes == receive.bytes ? call_.output_count : bytes / call_.element_bytes};
  if (envelope.header.chunk_bytes != 0) {
    chunk_receiver_ = std::make_unique<ChunkReceiver>(
        messenger_, static_cast<TransferOwner&>(*this), call_, devices().output, envelope);
    needs_turns_ = true;
  } else if (has_gpu()) {
    awaiting_bounce_ = fabric.keep(arrival);  // memory is pinned later, without the lock
    return fabric.tasks().wake(*this);
  }
  fabric.deliver(arrival, receive);
}

void MessageOperation::transfer_ended() {
  if (needs_turns_) {
    messenger_.fabric().tasks().wake(*this);
  } else if (pending == 0 && !messenger_.monitor().has_failed()) {
    lifecycle_.finish(*this);
  }
}

bool MessageOperation::step(Lock& lock) {
  Fabric& fabric = messenger_.fabric();
  bool advanced = false;
  if (awaiting_bounce_ != nullptr) {
    bounced_bytes_ = awaiting_bounce_->bytes;
    {
      const Working working(lock, is_working_);
      bounce_ = BounceBuffer(devices().output);
      bounce_.reserve(bounced_bytes_);
    }
    receive_.data = bounce_.data();
    fabric.deliver(*awaiting_bounce_, receive_);
    fabric.release(std::exchange(awaiting_bounce_, nullptr));
    advanced = true;
  }
  if (locations != nullptr && locations->is_waiting() && !locations->is_ready()) {
    fabric.stay_awake();
    fabric.tasks().wake(*this);
    return advanced;
  }
  if (chunk_sender_ != nullptr) advanced |= chunk_sender_->advance(lock, is_working_);
  if (chunk_receiver_ != nullptr) advanced |= chunk_receiver_->advance(lock, is_working_);
  if (pending == 0 && !messenger_.monitor().has_failed() &&
      (chunk_sender_ == nullptr || chunk_sender_->has_started_all()) &&
      (chunk_receiver_ == nullptr || chunk_receiver_->is_done())) {
    end(lock, false);
    return true;
  }
  // A wake-up may have been used up while this thread was working.
  if (advanced || is_copying()) fabric.tasks().wake(*this);
  if (is_copying()) fabric.stay_awake();
  activity += advanced ? 1 : 0;
  return advanced;
}

bool MessageOperation::take_turn(Lock& lock, unsigned /*patience*/) {
  if (is_working_ || state.load(std::memory_order_relaxed) != State::running) return false;
  Monitor& monitor = messenger_.monitor();
  try {
    if (!monitor.has_failed()) return needs_turns_ && step(lock);
  } catch (const std::exception&) {
    monitor.fail_for(std::current_exception());
  }
  Fabric& fabric = messenger_.fabric();
  fabric.settle();  // peers must hear the cause before they see the cancellation
  messenger_.cancel(send_);
  messenger_.cancel(receive_);
  if (chunk_sender_ != nullptr) chunk_sender_->cancel();
  if (chunk_receiver_ != nullptr) chunk_receiver_->cancel();
  if (awaiting_bounce_ != nullptr) {
    fabric.drop(*awaiting_bounce_);
    fabric.release(std::exchange(awaiting_bounce_, nullptr));
  }
  error = monitor.hand_out_failure();
  end(lock, true);
  return true;
}

void MessageOperation::end(Lock& lock, bool has_failed) {
  if (needs_turns_) {
    const Working working(lock, is_working_);
    const std::size_t bytes = std::exchange(bounced_bytes_, 0);
    if (!has_failed) {
      if (bytes != 0) bounce_.copy(call_.output, bounce_.data(), bytes);
      if (locations != nullptr) locations->shadows().write_back();
    } else if (locations != nullptr) {
      locations->shadows().forget_fetch();
    }
    chunk_sender_.reset();
    chunk_receiver_.reset();
    bounce_ = BounceBuffer();
  }
  messenger_.fabric().tasks().remove(*this);
  lifecycle_.finish(*this);
}

std::optional<Awaited> MessageOperation::awaited() const {
  if (is_working_) return std::nullopt;
  Awaited awaited{
      .name = kind_of(call_.kind).name,
      .is_any_rank = receive_.is_pending && receive_.peer == any_source,
      .is_gpu_stream = (locations != nullptr && locations->is_waiting()) || is_copying()};
  if (send_.is_pending || (chunk_sender_ != nullptr && chunk_sender_->is_pending()))
    awaited.ranks.push_back(send_.peer);
  if (receive_.peer != any_source &&
      (receive_.is_pending || (chunk_receiver_ != nullptr && chunk_receiver_->is_pending()))) {
    awaited.ranks.push_back(receive_.peer);
  }
  return awaited;
}

// A receive may be polled for as long as its owner likes.
void MessageOperation::supervise(Clock::time_point now, bool is_waited_for) {
  watchdog_.look(messenger_.monitor(), *this, now, is_waited_for);
}

}  // namespace stretto::detail
