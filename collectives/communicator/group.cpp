#include "collectives/communicator/group.hpp"

#include "collectives/communicator/creation.hpp"
#include "collectives/communicator/local_operation.hpp"
#include "collectives/communicator/message_operation.hpp"
#include "collectives/communicator/probe.hpp"

namespace stretto::detail {
namespace {

/// Points the call to a copy of the user's operator, for a request that outlives the caller's.
std::shared_ptr<const void> keep_operator(Call& call) {
  if (call.op.user == nullptr) return nullptr;
  std::shared_ptr<const void> copy = call.op.user->clone(call.op.function);
  call.op.function = copy.get();
  return copy;
}

std::unique_ptr<Locations> locate_if_needed(const Call& call) {
  return Locations::may_be_needed(call) ? Locations::find(call) : nullptr;
}

}  // namespace

Group::Group(std::shared_ptr<Fabric> fabric, std::shared_ptr<const Settings> settings,
             const Timeout& timeout)
    : fabric_(std::move(fabric)),
      settings_(std::move(settings)),
      monitor_(*fabric_, members_, timeout, *this),
      messenger_(monitor_),
      lifecycle_(monitor_, *settings_) {
  const Lock lock = fabric_->lock();
  id_ = fabric_->attach(*this);
}

Group::~Group() {
  Lock lock = fabric_->lock();
  const bool is_unwinding = std::uncaught_exceptions() > 0;
  if (!is_unwinding) take_leave();
  // A call is left only if a signal handler has interrupted it, and is exiting.
  if (!lifecycle_.is_idle()) close_at_exit(lock, true);
  if (collectives_) {
    CollectiveQueue& queue = collectives_->queue;
    while (queue.is_working()) {
      const Unlocked unlocked(lock);  // another thread is cancelling its engines
      std::this_thread::yield();
    }
    if (monitor_.has_failed()) queue.take_turn(lock, 0);
    queue.close_timeline();
    fabric_->tasks().remove(queue);
  }
  messenger_.close();
  fabric_->detach(id_, monitor_.has_failed() || is_unwinding);
}

void Group::take_leave() noexcept try {
  if (std::exchange(has_taken_leave_, true) || !collectives_ || !lifecycle_.is_idle()) return;
  if (!monitor_.has_failed()) {
    // A failure that comes to light now must not cut short the last calls of slower ranks.
    collectives_->queue.spare_team();
    fabric_->poll_links();
    messenger_.check_none_left();
  }
  TeamEngine* team = selector().team();
  if (const char* mismatch = monitor_.unreported_mismatch()) {
    warn_of_unreported(mismatch);
  } else if (team != nullptr && !monitor_.has_failed()) {
    if (const std::optional<std::string> late = team->leave()) warn_of_unreported(*late);
  } else if (!monitor_.has_failed()) {
    monitor_.bid_farewell();
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a warning is lost
}

void Group::close_at_exit(Lock& lock, bool is_leaving) {
  if (collectives_) collectives_->queue.close_timeline();
  if (!is_leaving) return;
  take_leave();
  if (collectives_ && !monitor_.has_failed() && collectives_->queue.is_idle())
    collectives_->queue.spare_team();
  monitor_.fail(ErrorCode::aborted, "the process is exiting", Monitor::Tell::no_one);
  messenger_.close();
  lifecycle_.end_all(lock);
}

void Group::communicator_failed() {
  messenger_.drop_unexpected();
  lifecycle_.wake_all();
  if (collectives_) fabric_->tasks().wake(collectives_->queue);
}

std::optional<std::string> Group::find_mismatch_with(int rank) {
  return collectives_ ? selector().find_mismatch_with(rank) : std::nullopt;
}

std::shared_ptr<Group> Group::make_sibling() const {
  check_process();
  return make_in_this_process<Group>(fabric_, settings_, timeout());
}

void Group::join(Membership members) {
  const Lock lock = fabric_->lock();
  members_ = std::move(members);
  monitor_.history().restart_after(first_start_up_call);
  collectives_.emplace(messenger_, lifecycle_, *settings_);
}

void Group::open(Agreement& agreement, bool is_collective) {
  Selector::Choices choices;
  std::unique_ptr<Timeline> timeline;
  const auto choose = [&] {
    agreement.show(settings_->order, timeout());
    choices = selector().make_choices(agreement.roster(), [&](auto ranks, const auto& open) {
      open_among(*this, ranks, agreement.roster(), open);
    });
    if (!settings_->is_observed()) return;
    timeline = std::make_unique<Timeline>(settings_->trace, members_.rank(), members_.size(),
                                          fabric_->rank(), id_);
  };
  is_collective ? agreement.together(choose) : choose();
  const Lock lock = fabric_->lock();
  // The engines of one that has failed may be in use by another thread, and no call needs new ones.
  if (monitor_.has_failed()) {
    if (choices.team != nullptr) choices.team->cancel();
    return;
  }
  collectives_->selector.adopt(std::move(choices));
  collectives_->plans.forget();
  collectives_->queue.observe(std::move(timeline));
  monitor_.history().restart_after(0);
}

Timeout Group::timeout() const {
  const Lock lock = fabric_->lock();
  return monitor_.timeout();
}

void Group::set_timeout(const Timeout& timeout) {
  check_process();
  const Lock lock = fabric_->lock();
  monitor_.set_timeout(timeout);
}

// Calls under way are ended by whoever waits for them, since that may take a peer's help.
void Group::abort(std::string_view reason) noexcept {
  if (!birthplace_.is_here()) return;
  const Lock lock = fabric_->lock();
  monitor_.abort(reason);
  fabric_->settle();
}

std::unique_ptr<Locations> Group::locate(const Call& call, const Plan& plan) const {
  // A weight's address is a raw pointer, whose type does not say where it is.
  const bool may_have_weight_on_gpu =
      call.op.builtin.code == STRETTO_WEIGHTED_SUM_AT && program_may_use_gpu();
  if (!Locations::may_be_needed(call) && !may_have_weight_on_gpu) return nullptr;
  Call used = call;
  used.may_use_gpu = call.may_use_gpu || may_have_weight_on_gpu;
  used.input = plan.collective.input;
  used.output = plan.collective.output;
  return Locations::find(used, plan.collective.has_result(members_.rank()));
}

void Group::run_collective(const Call& call) {
  check_process();
  Plan& plan = collectives_->plans.bind(call);
  CollectiveQueue& queue = collectives_->queue;
  if (plan.routine == nullptr || Locations::may_be_needed(call) || !queue.is_clear())
    return run_in_queue(call, plan);
  const stretto_result result = queue.run_quickly(plan.routine, plan.collective, true);
  if (result != STRETTO_DONE) finish_in_queue(call, plan, result);
}

[[gnu::noinline]] void Group::run_in_queue(const Call& call, Plan& plan) {
  CollectiveQueue& queue = collectives_->queue;
  std::unique_ptr<Locations> locations = locate(call, plan);
  if (locations == nullptr && plan.routine != nullptr && queue.is_clear()) {
    const stretto_result result = queue.run_quickly(plan.routine, plan.collective, true);
    if (result != STRETTO_DONE) finish_in_queue(call, plan, result);
    return;
  }
  CollectiveOperation operation(queue, call, plan, std::move(locations));
  run_borrowing_blocks(operation);
}

[[gnu::noinline]] void Group::finish_in_queue(const Call& call, const Plan& plan,
                                              stretto_result result) {
  CollectiveOperation operation(collectives_->queue, call, plan, nullptr);
  operation.take_over(result);
  run_borrowing_blocks(operation);
}

// A continuation that runs during the wait may start a call, which would reuse their place.
void Group::run_borrowing_blocks(CollectiveOperation& operation) {
  collectives_->plans.swap_blocks(operation.blocks);
  lifecycle_.run(operation);
  collectives_->plans.swap_blocks(operation.blocks);
}

inline bool Group::is_plain_message(const Call& call) const {
  return !is_compressed(call) && birthplace_.is_here() &&
         (!Locations::may_be_needed(call) || Locations::find(call) == nullptr);
}

[[gnu::always_inline]] inline bool Group::try_send(const Call& call) {
  if (static_cast<unsigned>(call.peer) >= static_cast<unsigned>(members_.size()) || call.tag < 0 ||
      !is_short_buffer(call.input, call.input_count) || !is_plain_message(call)) {
    return false;
  }
  const std::scoped_lock lock(fabric_->mutex());
  return messenger_.try_send(call.peer, call.tag, call.input,
                             call.input_count * call.element_bytes);
}

Status Group::run_other(const Call& call) {
  Status status;
  if (is(call, Verb::send) && try_send(call)) return status;
  if (is(call, Verb::recv) && call.extras->source >= any_source &&
      call.extras->source < members_.size() && call.extras->source_tag >= any_tag &&
      is_short_buffer(call.output, call.output_count) && is_plain_message(call)) {
    const std::scoped_lock lock(fabric_->mutex());
    if (messenger_.try_receive(call, status)) return status;
  }
  return run_with_operation(call);
}

[[gnu::noinline]] Status Group::run_with_operation(const Call& call) {
  check_process();
  if (kind_of(call.kind).has(Kind::local)) {
    check_local(call);
    LocalOperation operation(monitor_, lifecycle_, settings_->order, call, locate_if_needed(call));
    return lifecycle_.run(operation);
  }
  check_message(call, members_.size());
  MessageOperation operation(messenger_, lifecycle_, call, locate_if_needed(call));
  return lifecycle_.run(operation);
}

std::optional<Status> Group::probe(const Call& call, bool waits) {
  check_process();
  return detail::probe(messenger_, lifecycle_, call, waits);
}

CollectiveOperation& Group::make_collective(const Call& call, const Plan& plan,
                                            std::unique_ptr<Locations> locations,
                                            std::shared_ptr<const void> function) {
  auto& operation =
      lifecycle_.make<CollectiveOperation>(collectives_->queue, call, plan, std::move(locations));
  operation.function = std::move(function);
  operation.keep_blocks(members_.size());
  return operation;
}

Operation& Group::create(const Call& given) {
  check_process();
  Call call = given;
  std::shared_ptr<const void> function = keep_operator(call);
  const Kind& kind = kind_of(call.kind);
  if (kind.has(Kind::collective)) {
    const Plan& plan = collectives_->plans.bind(call);
    return make_collective(call, plan, locate(call, plan), std::move(function));
  }
  if (!kind.has(Kind::local)) {
    check_message(call, members_.size());
    return lifecycle_.make<MessageOperation>(messenger_, lifecycle_, call, locate_if_needed(call));
  }
  check_local(call);
  Operation& operation = lifecycle_.make<LocalOperation>(monitor_, lifecycle_, settings_->order,
                                                         call, locate_if_needed(call));
  operation.function = std::move(function);
  return operation;
}

Operation* Group::start(const Call& call) {
  if (is(call, Verb::send) && try_send(call)) return nullptr;
  Operation* operation = nullptr;
  if (kind_of(call.kind).has(Kind::collective) && call.op.user == nullptr) {
    check_process();
    Plan& plan = collectives_->plans.bind(call);
    CollectiveQueue& queue = collectives_->queue;
    std::unique_ptr<Locations> locations = locate(call, plan);
    const bool is_quick = locations == nullptr && plan.routine != nullptr && queue.is_clear();
    const stretto_result result =
        is_quick ? queue.run_quickly(plan.routine, plan.collective, false) : STRETTO_STALLED;
    if (result == STRETTO_DONE) return nullptr;
    CollectiveOperation& collective = make_collective(call, plan, std::move(locations), nullptr);
    if (is_quick) collective.take_over(result);
    operation = &collective;
  } else {
    operation = &create(call);
  }
  lifecycle_.start(*operation);
  return operation;
}

}  // namespace stretto::detail
