#include "collectives/engines/schedule_walker.hpp"

#include <cstring>

namespace stretto::detail {

std::byte* ScheduleWalker::locate(const Work& work, const Region& region) const {
  if (cursor_.count() == 0) return nullptr;
  const void* base = scratch_;
  if (region.area == Area::input) base = work.collective.input;
  if (region.area == Area::output) base = work.collective.output;
  // Only sends and sources lie in the input, and neither is written.
  return offset_by(const_cast<void*>(base), cursor_.offset(region));
}

int ScheduleWalker::device_of(const Work& work, const Region& region) const {
  if (region.area == Area::scratch || cursor_.count() == 0) return on_host;
  return region.area == Area::input ? work.devices.input : work.devices.output;
}

void ScheduleWalker::add_message(const Work& work) {
  const Step& step = cursor_.step();
  if (added_ == messages_.size()) messages_.emplace_back();
  Message& message = messages_[added_++];
  static_cast<Transfer&>(message) = {this, step.peer, 0, locate(work, step.region),
                                     cursor_.count() * step.region.element_bytes};
  message.is_send = step.action == Action::send;
  message.signature = work.collective.signature;
  if (step.length.total != Length::unlimited && work.collective.kind().has(Kind::variable))
    message.signature.count = step.length.total;
  const int device = device_of(work, step.region);
  if (device == on_host) return;
  message.bounce = BounceBuffer(device);
  message.target = message.is_send ? nullptr : message.data;
  message.is_send ? message.bounce.read(message.data, message.bytes)
                  : message.bounce.reserve(message.bytes);
  message.data = message.bounce.data();
}

bool ScheduleWalker::post_messages(bool waits, bool& advanced) {
  if (!waits && posted_ == added_) return true;
  const Lock lock = messenger_.fabric().lock();
  const Monitor& monitor = messenger_.monitor();
  while (posted_ < added_ && !monitor.has_failed()) {
    Message& message = messages_[posted_++];
    if (message.is_send) {
      messenger_.post_send(message,
                           {.channel = Channel::collective, .signature = message.signature});
    } else {
      messenger_.post_receive(message, Channel::collective);
    }
  }
  messenger_.fabric().settle();
  advanced |= std::exchange(activity_seen_, activity) != activity;
  return !monitor.has_failed() && (!waits || pending == 0);
}

void ScheduleWalker::matched(const Arrival& arrival, Transfer& receive) {
  const stretto_signature& ours = static_cast<Message&>(receive).signature;
  const stretto_signature& theirs = arrival.envelope.signature;
  if (are_equal(theirs, ours) && arrival.bytes == receive.bytes)
    return messenger_.fabric().deliver(arrival, receive);
  Monitor& monitor = messenger_.monitor();
  const int rank = monitor.members().rank();
  messenger_.fabric().drop(arrival);
  // An earlier call's message tells more when set beside that call.
  monitor.compare_call(receive.peer, theirs);
  monitor.fail(
      ErrorCode::mismatch,
      are_equal(theirs, ours)
          ? fmt::format("mismatch in {}: rank {}'s message does not follow the schedule of "
                        "rank {}",
                        describe_call(ours), receive.peer, rank)
          : describe_mismatch(rank, ours, receive.peer, theirs));
}

void ScheduleWalker::end_wait() {
  const auto for_each = [&](auto step) {
    for (std::size_t index = 0; index < added_; ++index) step(messages_[index]);
  };
  for_each([](Message& message) {
    if (void* target = std::exchange(message.target, nullptr))
      message.bounce.start_copy(target, message.data, message.bytes);
  });
  for_each([](Message& message) {
    message.bounce.wait();
    message.bounce = BounceBuffer();
  });
  added_ = posted_ = 0;
}

void ScheduleWalker::use_count(const Work& work) {
  const Step& step = cursor_.step();
  std::byte* place = scratch_ + step.region.offset;
  stretto_signature ours = work.collective.signature;
  ours.count = step.length.count;
  if (step.action == Action::write_count) {
    std::memcpy(place, &ours.count, sizeof ours.count);
    return;
  }
  stretto_signature theirs = ours;
  std::memcpy(&theirs.count, place, sizeof theirs.count);
  if (theirs.count == ours.count) return;
  const Lock lock = messenger_.fabric().lock();
  Monitor& monitor = messenger_.monitor();
  monitor.fail(ErrorCode::mismatch,
               describe_mismatch(monitor.members().rank(), ours, step.peer, theirs));
}

void ScheduleWalker::compute(const Work& work) {
  const Step& step = cursor_.step();
  if (step.action == Action::write_count || step.action == Action::check_count)
    return use_count(work);
  if (cursor_.count() == 0) return;
  void* target = locate(work, step.region);
  const std::size_t bytes = cursor_.count() * step.region.element_bytes;
  if (step.action == Action::copy) {
    const Region& source = cursor_.sources().front();
    BounceBuffer(std::max(device_of(work, source), device_of(work, step.region)))
        .copy(target, locate(work, source), bytes);
    return;
  }
  sources_.clear();
  unsigned partial = 0;
  BounceBuffer own_operand(work.devices.input);  // the others are in scratch memory
  for (const Region& source : cursor_.sources()) {
    if (source.partial) partial |= 1U << sources_.size();
    const void* operand = locate(work, source);
    sources_.push_back(device_of(work, source) == on_host
                           ? operand
                           : own_operand.read(operand, cursor_.count() * source.element_bytes));
  }
  BounceBuffer(device_of(work, step.region)).write(target, bytes, [&](void* result) {
    apply_operator(work.collective.reduction, {sources_, partial},
                   {{&result, 1}, 0, step.region.partial}, cursor_.count());
  });
}

stretto_result ScheduleWalker::advance(const Work& work) {
  bool advanced = false;
  for (; !cursor_.at_end(); cursor_.advance(), advanced = true) {
    const Action action = cursor_.step().action;
    if (action == Action::send || action == Action::receive) {
      add_message(work);
    } else if (!post_messages(action == Action::wait, advanced)) {
      return advanced ? STRETTO_ADVANCED : STRETTO_STALLED;
    } else {
      action == Action::wait ? end_wait() : compute(work);
    }
  }
  return STRETTO_DONE;
}

void ScheduleWalker::cancel() {
  {
    const Lock lock = messenger_.fabric().lock();
    for (std::size_t index = 0; index < posted_; ++index) messenger_.cancel(messages_[index]);
  }
  messages_.clear();
  added_ = posted_ = 0;
}

void ScheduleWalker::list_awaited(std::vector<int>& ranks) const {
  for (std::size_t index = 0; index < posted_; ++index) {
    if (messages_[index].is_pending) ranks.push_back(messages_[index].peer);
  }
}

}  // namespace stretto::detail
