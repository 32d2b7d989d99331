#include "collectives/runtime/group.hpp"

#include "collectives/runtime/exceptions.hpp"
#include "collectives/runtime/meeting.hpp"
#include "collectives/runtime/waiting.hpp"

namespace stretto::detail {

namespace {

CardBuffers card_buffers_of(const Operation& operation, int rank) {
  Call call = operation.call;
  if (!is_collective(call)) return {call, true};
  call.input = operation.collective.input;
  call.output = operation.collective.output;
  return {call, has_result(operation.collective, rank)};
}

}  // namespace

/// Keeps an operation out of the pool while continuations run, since one may destroy its request.
class Group::Pin {
 public:
  explicit Pin(Operation& operation) : operation_(operation) { ++operation.pins; }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() {
    if (--operation_.pins == 0 && std::exchange(operation_.is_abandoned, false)) {
      operation_.group->release(operation_);
    }
  }

 private:
  Operation& operation_;
};

Group::Group(std::shared_ptr<Fabric> fabric, Settings settings)
    : fabric_(std::move(fabric)), settings_(std::move(settings)) {
  const Lock lock = fabric_->lock();
  id_ = fabric_->attach(*this);
}

Group::~Group() {
  const Lock lock = fabric_->lock();
  if (has_failed()) fabric_->settle();
  collectives_.close_timeline();
  for (Mailbox& box : mailboxes_) box.clear([this](Arrival* arrival) { drop(arrival); });
  streams_.clear();
  fabric_->detach(*this, id_);
}

std::shared_ptr<Group> Group::make_sibling() const {
  check_process();
  return make_unless_forked<Group>(fabric_, settings_);
}

void Group::connect(std::vector<Member> members, int rank) {
  std::vector<int> hosts;
  hosts.reserve(members.size());
  for (const Member& member : members) hosts.push_back(fabric_->host_of(member.peer));
  {
    const Lock lock = fabric_->lock();
    members_ = std::move(members);
    rank_ = rank;
    placement_.emplace(hosts);
  }
  Link& link = placement_->hosts() == 1 ? *fabric_->local() : *fabric_->remote();
  wire_ = {link.table().latency_seconds, link.table().bytes_per_second};
  transport_ = link.table().name;
  if (placement_->has_two_levels()) {
    transport_ = fmt::format("{}+{}", fabric_->local()->table().name, transport_);
  }
  if (size() > 1 && !placement_->has_two_levels() &&
      (settings_.algorithm == "auto" || settings_.names_team_engine()) &&
      link.table().team_open != nullptr) {
    open_team(link);
  }
  const Lock lock = fabric_->lock();
  choose_preferences();
  if (settings_.is_observed()) {
    collectives_.observe(
        std::make_unique<Timeline>(settings_.trace, rank_, size(), fabric_->rank(), id_));
  }
}

void Group::choose_preferences() {
  if (settings_.names_team_engine()) preferences_.prefer_always(settings_.algorithm.c_str());
  if (settings_.algorithm != "auto") return;
  for (const TuningRule& rule : *settings_.tuning_rules) {
    // In any order, another algorithm might give other bits.
    const bool may_change_bits =
        settings_.order == Order::any && (trait::traits[rule.kind] & trait::reduces) != 0;
    if (rule.transport == transport_ && rule.ranks == size() && rule.hosts == placement_->hosts() &&
        !may_change_bits) {
      preferences_.add(rule);
    }
  }
}

inline void Group::apply_preference(Collective& collective) const {
  if (preferences_.any())
    collective.algorithm =
        preferences_.of(collective.signature.kind, larger_bytes(collective, size()));
}

// The members meet through this group's own schedules, so a team needs no outside bootstrap.
void Group::open_team(Link& link) {
  Meeting meeting(
      {rank_, size(), [this](std::span<const std::byte> mine, std::span<std::byte> all) {
         run(make_call(STRETTO_ALL_GATHER, mine, all));
       }});
  meeting.adopt(settings_);
  std::vector<int> peers;
  peers.reserve(members_.size());
  for (const Member& member : members_) peers.push_back(member.peer);
  const auto close = [&link](void* opened) { link.table().team_close(opened); };
  std::unique_ptr<void, decltype(close)> team(nullptr, close);
  history_.begin_start_up();
  meeting.together([&] {
    void* opened = nullptr;
    if (link.table().team_open(link.endpoint(), &meeting.roster(), peers.data(), &opened) !=
        STRETTO_DONE) {
      throw Error(ErrorCode::system, link.explanation());
    }
    team.reset(opened);
  });
  const Lock lock = fabric_->lock();
  collectives_.router().adopt_team(link, team.release());
  history_.end_start_up();
}

void Group::make_contact() {
  if (placement_->hosts() == 1 || collectives_.router().has_team()) return;
  history_.begin_start_up();
  run(Call{});
  history_.end_start_up();
}

void Group::check_process() const {
  if (!fabric_->is_usable_here()) reject("a forked child cannot use its parent's communicator");
}

// The fast path: a short call takes no lock, allocation or clock. It is left only when a peer is
// late.
void Group::run_collective(const Call& call) {
  if (call.may_use_gpu && fabric_->is_usable_here()) {
    if (const Site site(call); site.has_gpu()) {
      run_at(call, site);
      return;
    }
  }
  if (!collectives_.is_team_free() || call.extras != nullptr || is_compressed(call) ||
      has_failed() || !fabric_->is_usable_here() || card_buffers_exist()) {
    run(call);
    return;
  }
  Collective collective(call, rank_, size(), kernels_, history_.next());
  if (is_long(collective, size())) {
    run(call);
    return;
  }
  apply_preference(collective);
  const unsigned patience = fabric_->is_crowded() ? 0 : 1000;
  stretto_result result = collectives_.router().run_on_team(collective);
  history_.record(collective.signature);  // while the flag is on its way
  for (unsigned stalls = 0; result != STRETTO_DONE;
       result = collectives_.router().run_on_team(collective)) {
    if (result == STRETTO_ADVANCED) {
      stalls = 0;
    } else if (result == STRETTO_STALLED && stalls++ < patience) {
      cpu_relax();
    } else {
      finish_collective(call, collective, result);
      return;
    }
  }
}

void Group::finish_collective(const Call& call, const Collective& collective,
                              stretto_result result) {
  Lock lock = fabric_->lock();
  Operation& operation = acquire(call);
  operation.collective = collective;
  operation.state = Operation::State::running;
  fabric_->operation_started();
  collectives_.push(operation);
  has_ended_operations_ = false;
  if (result == STRETTO_DECLINED) {
    collectives_.router().skip_team();
  } else if (result != STRETTO_STALLED) {
    collectives_.router().report_failure(result, operation, operation.collective);
  }
  fabric_->activate(*this);
  await(operation, lock);
  conclude(operation);
}

Status Group::run(const Call& call) {
  check_process();
  return run_at(call, Site(call));
}

Status Group::run_at(const Call& call, const Site& site) {
  Lock lock = fabric_->lock();
  Operation& operation = prepare(call, false);
  operation.site = site;
  start(operation);
  await(operation, lock);
  return conclude(operation);
}

Operation& Group::acquire(const Call& call) {
  Operation& operation = *operations_.acquire();
  operation.group = this;
  operation.call = call;
  operation.extras = call.extras != nullptr ? *call.extras : Extras{};
  operation.call.extras = call.extras != nullptr ? &operation.extras : nullptr;
  operation.shape.input_blocks.clear();
  operation.shape.output_blocks.clear();
  operation.site = {};
  operation.status = {};
  operation.stall = {};
  return operation;
}

Operation& Group::prepare(const Call& call, bool outlives_caller) {
  Operation& operation = acquire(call);
  try {
    if (outlives_caller && call.op.user != nullptr) {
      operation.function = call.op.user->clone(call.op.function);
      operation.call.op.function = operation.function.get();
    }
    if (is_collective(call)) {
      operation.collective = Collective(operation.call, rank_, size(), kernels_);
      apply_preference(operation.collective);
      if (is_variable(call.kind)) {
        check_blocks(call, rank_, size(), operation.collective, operation.shape);
      }
    } else if (is_local(call)) {
      check_local(call, kernels_);
    } else {
      check_message(call, size());
    }
    if (card_buffers_exist()) operation.card_buffers = card_buffers_of(operation, rank_);
  } catch (...) {
    release(operation);
    throw;
  }
  return operation;
}

template <class Body>
void Group::fail_on_error(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    fail(ErrorCode::system, fmt::format("on rank {}: {}", rank_, error.what()));
  }
}

void Group::start(Operation& operation) {
  const Call& call = operation.call;
  operation.error = nullptr;
  operation.stall = {};
  if (is_local(call)) {
    start_local(operation);
    return;
  }
  if (failure_) {
    operation.error = std::make_exception_ptr(*failure_);
    return;
  }
  operation.state = Operation::State::running;
  fabric_->operation_started();
  fail_on_error([&] {
    operation.site.mark();
    if (operation.card_buffers.any() && !collectives_.router().takes_from_card(operation)) {
      operation.card_buffers.fetch();
    }
    if (is_collective(call)) {
      operation.collective.signature.call = history_.next();
      history_.record(operation.collective.signature);
      collectives_.push(operation);
      fabric_->activate(*this);
    } else {
      start_messages(operation);
    }
  });
  fabric_->settle();
}

bool Group::advance() {
  bool advanced = false;
  if (!has_failed()) {
    fail_on_error([&] {
      if (revoked_at_) {
        await_reason();
      } else {
        advanced = collectives_.advance();
        act_on_report();
      }
      if (streams_.has_work()) advanced |= streams_.advance();
      for (Queue<Operation> turn = std::exchange(stepped_, {}); !turn.empty();) {
        advanced |= step(*turn.pop());
      }
    });
    // A failure's notices go out before its effects, on the next turn.
    return advanced || has_failed();
  }
  end_operations();
  return true;
}

bool Group::has_work() const {
  if (has_failed()) return !has_ended_operations_;
  return collectives_.front() != nullptr || streams_.has_work() || !stepped_.empty();
}

void Group::write_back_to_card(Operation& operation) try {
  operation.card_buffers.write_back();
} catch (const std::exception&) {
  if (!operation.error) operation.error = std::current_exception();
}

void Group::finish(Operation& operation) {
  if (operation.card_buffers.any()) write_back_to_card(operation);
  if (std::exchange(operation.is_stepped, false)) {
    operation.send.reset(on_host);
    operation.receive.reset(on_host);
  }
  if (operation.continuation && !operation.error) {
    operation.state = Operation::State::continuing;
    fabric_->queue_continuation(operation);
  } else {
    operation.state = Operation::State::finished;
    fabric_->operation_ended();
  }
}

void Group::resume(Operation& operation, Lock& lock) {
  // The continuation may drop the last request and communicator, whose destructor takes the lock.
  std::shared_ptr<Group> self = shared_from_this();
  run_continuation(operation, lock);
  lock.unlock();
  self.reset();
  lock.lock();
}

void Group::run_continuation(Operation& operation, Lock& lock) {
  const Pin pin(operation);
  operation.continuing_on = std::this_thread::get_id();
  while (operation.continuation && !operation.error) {
    std::function<void()> continuation = std::exchange(operation.continuation, nullptr);
    std::exception_ptr error;
    lock.unlock();
    try {
      continuation();
    } catch (...) {
      error = std::current_exception();
    }
    continuation = nullptr;
    lock.lock();
    operation.error = error;
  }
  operation.continuing_on = {};
  operation.state = Operation::State::finished;
  fabric_->operation_ended();
}

void Group::await(Operation& operation, Lock& lock) {
  Waiter(*fabric_, lock, this)
      .wait(
          [&] {
            return operation.state == Operation::State::finished ||
                   operation.continuing_on == std::this_thread::get_id();
          },
          [&](Clock::time_point now) { supervise(operation, now, true); });
}

bool Group::tend_caller(Lock& lock) {
  if (!settings_.while_waiting || has_failed()) return false;
  lock.unlock();
  try {
    const bool must_stay_awake = settings_.while_waiting();
    lock.lock();
    return must_stay_awake;
  } catch (...) {
    lock.lock();
    fail(ErrorCode::aborted,
         fmt::format("on rank {}: {}", rank_, as_error(std::current_exception()).what()));
    return true;
  }
}

Status Group::conclude(Operation& operation) {
  const Status status = operation.status;
  const std::exception_ptr error = operation.error;
  release(operation);
  if (error) std::rethrow_exception(error);
  return status;
}

void Group::release(Operation& operation) {
  operation.error = nullptr;
  operation.function.reset();
  if (operation.card_buffers.any()) operation.card_buffers = {};
  operations_.release(&operation);
}

Operation* Group::create(const Call& call, bool start_now) {
  check_process();
  Waiter::share_progress(*fabric_);
  const Site site(call);
  const Lock lock = fabric_->lock();
  Operation& operation = prepare(call, true);
  operation.site = site;
  operation.exceptions_at_start = std::uncaught_exceptions();
  if (start_now) start(operation);
  return &operation;
}

void Group::restart(Operation& operation) {
  check_process();
  Waiter::share_progress(*fabric_);
  const Lock lock = fabric_->lock();
  if (operation.state != Operation::State::finished) {
    reject("start: the request's last run has not finished");
  }
  start(operation);
}

bool Group::test(Operation& operation) {
  check_process();
  Lock lock = fabric_->lock();
  const Pin pin(operation);
  if (operation.state != Operation::State::finished) {
    Waiter waiter(*fabric_, lock);
    bool advanced = waiter.poll();
    if (operation.state == Operation::State::running) {
      waiter.help_others(advanced);
      // A receive may be polled for as long as its owner likes.
      supervise(operation, Clock::now(), is_collective(operation.call));
    }
  }
  if (operation.state != Operation::State::finished) {
    if (fabric_->is_crowded()) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
    return false;
  }
  if (operation.error) std::rethrow_exception(operation.error);
  return true;
}

Status Group::wait(Operation& operation) {
  check_process();
  Lock lock = fabric_->lock();
  const Pin pin(operation);
  operation.stall = {};
  await(operation, lock);
  if (operation.error) std::rethrow_exception(operation.error);
  return operation.status;
}

void Group::then(Operation& operation, std::function<void()> continuation) {
  check_process();
  Lock lock = fabric_->lock();
  if (operation.state == Operation::State::finished) {
    const bool has_succeeded = !operation.error;
    lock.unlock();
    if (has_succeeded) continuation();
  } else if (operation.continuation) {
    operation.continuation = [first = std::move(operation.continuation),
                              second = std::move(continuation)] {
      first();
      second();
    };
  } else {
    operation.continuation = std::move(continuation);
  }
}

void Group::destroy(Operation& operation) noexcept {
  if (!fabric_->is_usable_here()) return;
  std::function<void()> never_run;  // what it holds is destroyed without the lock
  Lock lock = fabric_->lock();
  const Pin pin(operation);
  if (operation.state == Operation::State::running &&
      std::uncaught_exceptions() > operation.exceptions_at_start) {
    fail(ErrorCode::aborted, fmt::format("rank {} threw while it had a request in flight", rank_));
  }
  operation.stall = {};
  await(operation, lock);
  never_run = std::exchange(operation.continuation, nullptr);
  operation.is_abandoned = true;
}

}  // namespace stretto::detail
