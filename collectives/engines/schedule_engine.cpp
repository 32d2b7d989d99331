#include "collectives/engines/schedule_engine.hpp"

namespace stretto::detail {
namespace {

/// Scratch up to this long stays with the communicator. More is borrowed for each call.
constexpr std::size_t most_kept_scratch_bytes = 4 * kib;

void copy_blocks(const stretto_block* blocks, bool has_own_block_only, int size, std::size_t count,
                 std::vector<Block>& copy) {
  copy.clear();
  if (has_own_block_only) copy.push_back({0, count});
  for (int rank = 0; blocks != nullptr && rank < size; ++rank)
    copy.push_back({blocks[rank].offset, blocks[rank].count});
}

}  // namespace

void ScheduleEngine::begin(const Work& work) {
  const Collective& call = work.collective;
  const Kind& kind = call.kind();
  const bool is_variable = kind.has(Kind::variable);
  shape_.kind = static_cast<stretto_kind>(call.signature.kind);
  shape_.count = is_variable ? 0 : call.count;
  shape_.root = call.signature.root;
  shape_.stored_bytes = static_cast<std::uint32_t>(call.element_bytes);
  shape_.partial_bytes = static_cast<std::uint32_t>(call.partial_bytes);
  shape_.any_order =
      order_ == Order::any && operator_of(call.signature.op).has(OperatorRow::commutes);
  shape_.in_place =
      kind.has(Kind::blocks_in) && kind.has(Kind::blocks_out) && call.input == call.output;
  const int size = messenger_.monitor().members().size();
  copy_blocks(call.input_blocks, is_variable && !kind.has(Kind::blocks_in), size, call.count,
              shape_.input_blocks);
  copy_blocks(call.output_blocks, is_variable && !kind.has(Kind::blocks_out), size, call.count,
              shape_.output_blocks);
  const Schedule& schedule = planner_.schedule_for(shape_, call.algorithm);
  scratch_data_ = schedule.scratch_bytes != 0 ? scratch_.reserve(schedule.scratch_bytes) : nullptr;
  cursor_ = Cursor(schedule);
  schedule_ = &schedule;
}

std::byte* ScheduleEngine::locate(const Work& work, const Region& region) const {
  if (cursor_.count() == 0) return nullptr;
  const void* base = scratch_data_;
  if (region.area == Area::input) base = work.collective.input;
  if (region.area == Area::output) base = work.collective.output;
  // Only sends and sources lie in the input, and neither is written.
  return offset_by(const_cast<void*>(base), cursor_.offset(region));
}

int ScheduleEngine::device_of(const Work& work, const Region& region) const {
  if (region.area == Area::scratch || cursor_.count() == 0) return on_host;
  return region.area == Area::input ? work.devices.input : work.devices.output;
}

void ScheduleEngine::add_message(const Work& work) {
  const Step& step = cursor_.step();
  if (added_ == messages_.size()) messages_.emplace_back();
  Message& message = messages_[added_++];
  static_cast<Transfer&>(message) = {this, step.peer, 0, locate(work, step.region),
                                     cursor_.count() * step.region.element_bytes};
  message.is_send = step.action == Action::send;
  message.signature = work.collective.signature;
  if (step.length.total != Length::unlimited) message.signature.count = step.length.total;
  const int device = device_of(work, step.region);
  if (device == on_host) return;
  message.bounce = BounceBuffer(device);
  message.target = message.is_send ? nullptr : message.data;
  message.is_send ? message.bounce.read(message.data, message.bytes)
                  : message.bounce.reserve(message.bytes);
  message.data = message.bounce.data();
}

bool ScheduleEngine::post_messages(bool waits, bool& advanced) {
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

void ScheduleEngine::matched(const Arrival& arrival, Transfer& receive) {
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

void ScheduleEngine::end_wait() {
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

void ScheduleEngine::compute(const Work& work) {
  const Step& step = cursor_.step();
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

stretto_result ScheduleEngine::advance(Work& work) {
  if (schedule_ == nullptr) begin(work);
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
  work.algorithm = schedule_->algorithm;
  if (std::exchange(schedule_, nullptr)->scratch_bytes > most_kept_scratch_bytes ||
      scratch_.capacity() > most_kept_scratch_bytes) {
    scratch_ = BounceBuffer();
  }
  return STRETTO_DONE;
}

void ScheduleEngine::cancel() {
  {
    const Lock lock = messenger_.fabric().lock();
    for (std::size_t index = 0; index < posted_; ++index) messenger_.cancel(messages_[index]);
  }
  messages_.clear();
  added_ = posted_ = 0;
  schedule_ = nullptr;
  scratch_ = BounceBuffer();
}

void ScheduleEngine::list_awaited(std::vector<int>& ranks) const {
  for (std::size_t index = 0; index < posted_; ++index) {
    if (messages_[index].is_pending) ranks.push_back(messages_[index].peer);
  }
}

}  // namespace stretto::detail
