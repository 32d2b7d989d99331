#include "collectives/runtime/executor.hpp"

#include "collectives/runtime/group.hpp"

namespace stretto::detail {

void Executor::start(Operation& operation, const Collective& collective, Devices devices) {
  devices_ = devices;
  // A question has no blocks, even before a _v form.
  Shape& shape = is_question(collective.signature) ? question_shape_ : operation.shape;
  shape.kind = static_cast<stretto_kind>(collective.signature.kind);
  shape.count = collective.count;
  shape.root = collective.signature.root;
  shape.stored_bytes = static_cast<std::uint32_t>(collective.element_bytes);
  shape.partial_bytes = static_cast<std::uint32_t>(collective.reduction.partial_bytes());
  // A user's function may not commute.
  shape.any_order =
      group_.settings().order == Order::any && collective.signature.op != STRETTO_USER_OP;
  shape.in_place = has_input_blocks(shape.kind) && has_output_blocks(shape.kind) &&
                   collective.input == collective.output;

  const auto known = std::find_if(plans_.begin(), plans_.end(), [&](const Plan& plan) {
    return plan.shape == shape && plan.preference == collective.algorithm;
  });
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
  } else {
    constexpr std::size_t most_plans = 64;
    if (plans_.size() == most_plans) plans_.pop_back();
    const Problem problem{group_.placement(), shape, group_.wire()};
    const char* preferred = collective.algorithm != nullptr ? collective.algorithm
                                                            : group_.settings().algorithm.c_str();
    plans_.push_front(
        {shape, collective.algorithm,
         build_schedule(select_algorithm(problem, preferred), problem, group_.rank())});
  }
  const Schedule& schedule = plans_.front().schedule;
  scratch_.reserve(schedule.scratch_bytes);
  cursor_ = Cursor(schedule);
}

std::byte* Executor::locate(const Collective& collective, const Region& region) const {
  if (cursor_.count() == 0) return nullptr;
  const void* base = scratch_.data();
  if (region.area == Area::input) base = collective.input;
  if (region.area == Area::output) base = collective.output;
  // Only sends and sources lie in the input, and neither is written.
  return offset_by(const_cast<void*>(base), cursor_.offset(region));
}

int Executor::device_of(const Region& region) const {
  if (region.area == Area::scratch || cursor_.count() == 0) return on_host;
  return region.area == Area::input ? devices_.input : devices_.output;
}

void Executor::end_round() {
  transfers_used_ = 0;
  for (auto& [window, target, bytes] : stops_) {
    if (target != nullptr) window.start_copy(target, window.data(), bytes);
  }
  for (Stop& stop : stops_) stop.window.wait();
  stops_.clear();
}

void Executor::communicate(Operation& operation, const Collective& collective) {
  const Step& step = cursor_.step();
  if (transfers_used_ == transfers_.size()) transfers_.emplace_back();
  Transfer& transfer = transfers_[transfers_used_++];
  transfer = {.owner = &operation,
              .peer = step.peer,
              .data = locate(collective, step.region),
              .bytes = cursor_.count() * step.region.element_bytes,
              .signature = collective.signature};
  if (step.length.total != Length::unlimited) transfer.signature.count = step.length.total;
  if (const int device = device_of(step.region); device != on_host) {
    const bool receives = step.action == Action::receive;
    Window& window =
        stops_
            .emplace_back(Stop{Window(device), receives ? transfer.data : nullptr, transfer.bytes})
            .window;
    receives ? window.reserve(transfer.bytes) : window.read(transfer.data, transfer.bytes);
    transfer.data = window.data();
  }
  if (step.action == Action::send) {
    group_.post_send(transfer, Channel::collective);
  } else {
    group_.post_receive(transfer, Channel::collective);
  }
}

void Executor::compute(const Collective& collective) {
  const Step& step = cursor_.step();
  void* target = locate(collective, step.region);
  const std::size_t bytes = cursor_.count() * step.region.element_bytes;
  if (step.action == Action::copy) {
    const Region& source = cursor_.sources().front();
    Window(std::max(device_of(source), device_of(step.region)))
        .copy(target, locate(collective, source), bytes);
    return;
  }
  if (cursor_.count() == 0) return;
  sources_.clear();
  unsigned partial = 0;
  Window own_operand(devices_.input);  // the others are in scratch memory
  for (const Region& source : cursor_.sources()) {
    if (source.partial) partial |= 1U << sources_.size();
    const void* operand = locate(collective, source);
    sources_.push_back(device_of(source) == on_host
                           ? operand
                           : own_operand.read(operand, cursor_.count() * source.element_bytes));
  }
  Window(device_of(step.region)).write(target, bytes, [&](void* result) {
    try {
      collective.reduction.apply({sources_, partial}, {{&result, 1}, 0, step.region.partial},
                                 cursor_.count());
    } catch (...) {
      collective.exception = std::current_exception();
    }
  });
}

stretto_result Executor::advance(Operation& operation, const Collective& collective) {
  stretto_result result = STRETTO_STALLED;
  for (; !cursor_.at_end() && !group_.has_failed(); cursor_.advance(), result = STRETTO_ADVANCED) {
    const Action action = cursor_.step().action;
    if (action == Action::wait) {
      if (operation.pending != 0) return result;
      end_round();
    } else if (action == Action::send || action == Action::receive) {
      communicate(operation, collective);
    } else {
      compute(collective);
      if (collective.exception) return STRETTO_FAILED;
    }
  }
  return cursor_.at_end() ? STRETTO_DONE : result;
}

void Executor::cancel() {
  for (std::size_t i = 0; i < transfers_used_; ++i) group_.fabric().cancel(transfers_[i]);
  transfers_used_ = 0;
  stops_.clear();
}

void Executor::list_awaited(std::vector<int>& ranks) const {
  for (std::size_t i = 0; i < transfers_used_; ++i) {
    if (transfers_[i].is_pending) ranks.push_back(transfers_[i].peer);
  }
}

}  // namespace stretto::detail
