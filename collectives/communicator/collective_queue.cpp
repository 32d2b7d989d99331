#include "collectives/communicator/collective_queue.hpp"

#include "collectives/engines/weight_engine.hpp"
#include "support/exceptions.hpp"

namespace stretto::detail {

CollectiveOperation::CollectiveOperation(CollectiveQueue& its_queue, const Call& call,
                                         const Plan& plan, std::unique_ptr<Locations> its_locations)
    : queue(its_queue),
      work{.collective = plan.collective,
           .locations = its_locations.get(),
           .devices = its_locations != nullptr ? its_locations->devices() : Devices(),
           .input_stream = call.extras != nullptr ? call.extras->input_stream : -1,
           .output_stream = call.extras != nullptr ? call.extras->output_stream : -1,
           .is_compressed = is_compressed(call)},
      routine(its_locations == nullptr ? plan.routine : nullptr),
      traced_bytes(std::max(call.input_count, call.output_count) * call.element_bytes) {
  locations = std::move(its_locations);
}

void CollectiveOperation::keep_blocks(int size) {
  Collective& call = work.collective;
  if (call.input_blocks == nullptr && call.output_blocks == nullptr) return;
  blocks.reserve(2 * static_cast<std::size_t>(size));
  for (const stretto_block** list : {&call.input_blocks, &call.output_blocks}) {
    if (*list != nullptr) *list = &*blocks.insert(blocks.end(), *list, *list + size);
  }
}

void CollectiveOperation::take_over(stretto_result result) {
  has_begun = true;
  work.skips_team = result == STRETTO_DECLINED;
  try {
    queue.team().interpret(result, work);
  } catch (...) {
    failure_to_begin = std::current_exception();
  }
}

bool CollectiveOperation::begin() {
  if (has_begun) return false;
  if (routine != nullptr && queue.is_clear()) {
    const stretto_result result = queue.run_quickly(routine, work.collective, false);
    if (result != STRETTO_DONE) take_over(result);
    return result == STRETTO_DONE;
  }
  work.skips_team = false;
  try {
    if (locations != nullptr) locations->mark();
  } catch (...) {
    failure_to_begin = std::current_exception();
  }
  return false;
}

void CollectiveOperation::start(Lock& lock) { queue.push(*this, lock); }
Task& CollectiveOperation::task() { return queue; }
void CollectiveOperation::reset_watchdog() { queue.reset_watchdog(); }

// A collective waits for those ahead of it, and times out even if it is only tested.
void CollectiveOperation::supervise(Clock::time_point now, bool /*is_waited_for*/) {
  queue.supervise(now);
}

stretto_result CollectiveQueue::keep_running(stretto_team_routine routine,
                                             const Collective& collective, stretto_result result) {
  TeamEngine& engine = team();
  for (unsigned stalls = 0;; result = engine.run(routine, collective)) {
    if (result == STRETTO_ADVANCED) {
      stalls = 0;
    } else if (result == STRETTO_STALLED && stalls++ < patience_) {
      cpu_relax();
    } else {
      return result;
    }
  }
}

void CollectiveQueue::push(CollectiveOperation& operation, Lock& lock) {
  stretto_signature& signature = operation.work.collective.signature;
  const bool has_begun = std::exchange(operation.has_begun, false);
  if (!has_begun) {
    signature.call = monitor_.history().next();
    monitor_.history().record(signature);
  }
  operation.next_in_queue = nullptr;
  (front_ == nullptr ? front_ : back_->next_in_queue) = &operation;
  back_ = &operation;
  if (front_ == &operation) {
    is_busy_.store(true, std::memory_order_relaxed);
    ++progress_count_;
    monitor_.set_running(&signature);
  }
  // The quick path has just tried one that has begun, so that only asks for a later turn.
  if (has_begun && !operation.failure_to_begin && !monitor_.has_failed()) {
    messenger_.fabric().tasks().wake(*this);
  } else {
    take_turn(lock, 0);
  }
}

void CollectiveQueue::pop() {
  CollectiveOperation& operation = *front_;
  front_ = operation.next_in_queue;
  phase_ = Phase::waiting;
  route_ = {};
  is_stalled_ = false;
  ++progress_count_;
  lifecycle_.finish(operation);
  monitor_.set_running(front_ != nullptr ? &front_->work.collective.signature : nullptr);
  is_busy_.store(front_ != nullptr, std::memory_order_release);
}

stretto_result CollectiveQueue::advance(CollectiveOperation& operation) {
  if (operation.failure_to_begin)
    std::rethrow_exception(std::exchange(operation.failure_to_begin, nullptr));
  Work& work = operation.work;
  const Collective& call = work.collective;
  const Membership& members = monitor_.members();
  if (phase_ == Phase::waiting) {
    if (work.locations != nullptr && !work.locations->is_ready()) return STRETTO_STALLED;
    if (timeline_ != nullptr) {
      if (arrivals_ == nullptr) arrivals_ = std::make_unique<Subwork>();
      auto* times = reinterpret_cast<std::byte*>(timeline_->arrive().data());
      arrivals_->begin(selector_, {.collective = question_before(call, times, sizeof(std::int64_t),
                                                                 members.rank(), members.size()),
                                   .is_piece = true});
    }
    phase_ = Phase::timing_arrivals;
  }
  if (phase_ == Phase::timing_arrivals) {
    if (timeline_ != nullptr) {
      if (const stretto_result timed = arrivals_->advance(work); timed != STRETTO_DONE)
        return timed;
      timeline_->all_have_arrived();
    }
    WeightEngine::read_weight(work);
    route_ = selector_.route_for(work);
    phase_ = Phase::running;
  }
  const stretto_result result = route_.advance(work);
  if (result != STRETTO_DONE) return result;
  if (work.locations != nullptr) work.locations->shadows().write_back();
  algorithm_.store(work.algorithm, std::memory_order_relaxed);
  if (timeline_ != nullptr) {
    const bool is_variable = call.kind().has(Kind::variable);
    timeline_->leave(call, is_variable ? operation.traced_bytes : call.larger_bytes(members.size()),
                     work.algorithm);
  }
  return result;
}

stretto_result CollectiveQueue::advance_or_fail(CollectiveOperation& operation, Lock& lock) try {
  const Working working(lock, is_working_);
  return advance(operation);
} catch (const OperatorThrew& thrown) {
  operation.error = thrown.cause;
  monitor_.fail(ErrorCode::aborted,
                fmt::format("the operator of {} threw on rank {}: {}",
                            describe_call(operation.work.collective.signature),
                            monitor_.members().rank(), as_error(thrown.cause).what()));
  return STRETTO_FAILED;
} catch (const CallFailure& failure) {
  monitor_.fail(failure.code(), failure.what());
  return STRETTO_FAILED;
} catch (const std::exception&) {
  monitor_.fail_for(std::current_exception());
  return STRETTO_FAILED;
}

bool CollectiveQueue::take_turn(Lock& lock, unsigned patience) {
  if (is_working_) return false;
  Fabric& fabric = messenger_.fabric();
  bool advanced = false;
  while (front_ != nullptr && !monitor_.has_failed()) {
    CollectiveOperation& operation = *front_;
    operation.work.patience = patience;
    const stretto_result result =
        monitor_.is_awaiting_reason() ? STRETTO_REVOKED : advance_or_fail(operation, lock);
    if (result == STRETTO_DONE)
      messenger_.check_unclaimed(operation.work.collective.signature.call);
    if (result == STRETTO_DONE && !monitor_.has_failed()) {
      pop();
      advanced = true;
      continue;
    }
    is_stalled_ = result == STRETTO_STALLED;
    if (result == STRETTO_ADVANCED) ++progress_count_;
    advanced |= result == STRETTO_ADVANCED;
    result == STRETTO_REVOKED ? monitor_.await_reason() : monitor_.act_on_peer_failure();
    if (phase_ == Phase::waiting && result == STRETTO_STALLED) fabric.stay_awake();
    break;
  }
  if (monitor_.has_failed() && (front_ != nullptr || !has_cancelled_)) {
    end_all(lock);
    advanced = true;
  }
  front_ != nullptr ? fabric.tasks().wake(*this) : fabric.tasks().remove(*this);
  return advanced;
}

void CollectiveQueue::end_all(Lock& lock) {
  messenger_.fabric().settle();  // peers must hear the cause before they see the cancellation
  // One that joins meanwhile may have begun on the team, and so needs a cancel of its own.
  const CollectiveOperation* last = front_ != nullptr ? back_ : nullptr;
  has_cancelled_ = true;
  const bool revokes_team = !is_team_spared_;
  {
    const Working working(lock, is_working_);
    if (timeline_ != nullptr) timeline_->flush();
    selector_.cancel_engines(revokes_team);
  }
  for (bool is_last = last == nullptr; !is_last;) {
    is_last = front_ == last;
    if (!front_->error) front_->error = monitor_.hand_out_failure();
    front_->failure_to_begin = nullptr;
    if (front_->locations != nullptr) front_->locations->shadows().forget_fetch();
    pop();
  }
}

std::optional<Awaited> CollectiveQueue::awaited() const {
  if (is_working_ || !is_stalled_) return std::nullopt;
  const Work& work = front_->work;
  Awaited awaited{.name = {},
                  .collective = &work.collective.signature,
                  .is_gpu_stream = work.locations != nullptr && work.locations->is_waiting()};
  if (phase_ == Phase::running) route_.list_awaited(awaited.ranks);
  if (phase_ == Phase::timing_arrivals && arrivals_ != nullptr)
    arrivals_->list_awaited(awaited.ranks);
  return awaited;
}

Link* CollectiveQueue::awaited_link() const {
  const std::optional<Awaited> stall = front_ != nullptr ? awaited() : std::nullopt;
  if (!stall || stall->ranks.empty()) return nullptr;
  const Fabric& fabric = messenger_.fabric();
  const auto is_local = [&](int rank) { return fabric.is_local(monitor_.members()[rank].peer); };
  if (std::ranges::all_of(stall->ranks, is_local)) return fabric.local().get();
  return std::ranges::none_of(stall->ranks, is_local) ? fabric.remote() : nullptr;
}

}  // namespace stretto::detail
