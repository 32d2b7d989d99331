// A short blocking send or receive between ranks of one host takes half the time without an
// operation. Whatever is not plain sailing is left as it was, for the general path.
#include "collectives/runtime/group.hpp"

namespace stretto::detail {

Status Group::run_message(const Call& call) {
  const bool is_send = is(call, Verb::send);
  if ((is_send || is(call, Verb::recv)) && !call.may_use_gpu && !is_compressed(call) &&
      !card_buffers_exist() && fabric_->is_usable_here()) {
    check_message(call, size());
    const Lock lock = fabric_->lock();
    if (!has_failed() && fabric_->is_quiet()) {
      if (is_send && send_quickly(call)) return {};
      if (const std::optional<Status> status = is_send ? std::nullopt : receive_quickly(call))
        return *status;
    }
  }
  return run(call);
}

bool Group::send_quickly(const Call& call) {
  const Member& member = members_[call.peer];
  return fabric_->send_at_once(member.peer, {member.group, rank_, call.tag, Channel::user},
                               call.input, call.input_count * call.element_bytes);
}

// With nothing running on the fabric, no other receive is posted.
std::optional<Status> Group::receive_quickly(const Call& call) {
  if (fabric_->is_crowded() || fabric_->remote() != nullptr ||
      mailbox(Channel::user).find(call.extras->source, call.extras->source_tag) != nullptr) {
    return std::nullopt;
  }
  constexpr unsigned patience = 500;  // other threads wait for the lock meanwhile
  quick_receive_ = {&call, std::nullopt};
  for (unsigned polls = 0; polls < patience; ++polls) {
    if (fabric_->poll_host()) break;
    cpu_relax();
  }
  quick_receive_.call = nullptr;
  fabric_->settle();
  return quick_receive_.status;
}

bool Group::offer_to_quick_receive(const Arrival& arrival) {
  const Call& call = *quick_receive_.call;
  const Envelope& envelope = arrival.envelope;
  Transfer receive{
      .peer = call.extras->source, .tag = call.extras->source_tag, .data = call.output};
  if (envelope.channel != Channel::user || !Mailbox::matches(receive, envelope)) return false;
  quick_receive_.call = nullptr;
  const std::size_t room = call.output_count * call.element_bytes;
  const bool is_plain =
      arrival.offer == nullptr && envelope.signature.detail == 0 && envelope.signature.wire == 0;
  if (!is_plain || arrival.bytes > room ||
      (arrival.bytes != room && arrival.bytes % call.element_bytes != 0))
    return false;
  fabric_->deliver(arrival, &receive);
  quick_receive_.status = {
      envelope.source, envelope.tag,
      arrival.bytes == room ? call.output_count : arrival.bytes / call.element_bytes};
  return true;
}

}  // namespace stretto::detail
