#include "collectives/communicator/lifecycle.hpp"

#include "collectives/network/registry.hpp"

namespace stretto::detail {

/// Keeps an operation from being freed while continuations run, since one may destroy its Request.
class Lifecycle::Pin {
 public:
  Pin(Fabric& fabric, Operation& operation) : fabric_(fabric), operation_(operation) {
    ++operation.pins;
  }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() {
    if (--operation_.pins != 0 || !operation_.is_abandoned) return;
    const std::size_t bytes = operation_.allocated_bytes;
    void* memory = dynamic_cast<void*>(&operation_);
    operation_.~Operation();
    fabric_.deallocate(memory, bytes);
  }

 private:
  Fabric& fabric_;
  Operation& operation_;
};

struct Continuation final : Task {
  Continuation(Lifecycle& its_lifecycle, Operation& its_operation)
      : lifecycle(its_lifecycle), operation(its_operation) {}

  bool take_turn(Lock& lock, unsigned /*patience*/) override {
    // The functions may drop the last Request and communicator, whose destructors take the lock.
    std::shared_ptr<void> keeper = std::move(owner);
    run(lock);
    const Unlocked unlocked(lock);
    keeper.reset();
    return true;
  }

  void run(Lock& lock) {
    const Lifecycle::Pin pin(lifecycle.fabric_, operation);
    running_on = std::this_thread::get_id();
    while (function && !operation.error) {
      std::function<void()> next_function = std::exchange(function, nullptr);
      std::exception_ptr thrown;
      {
        const Unlocked unlocked(lock);
        try {
          next_function();
        } catch (...) {
          thrown = std::current_exception();
        }
        next_function = nullptr;
      }
      operation.error = thrown;
    }
    running_on = {};
    lifecycle.mark_finished(operation);
  }

  Lifecycle& lifecycle;
  Operation& operation;
  std::function<void()> function;
  std::shared_ptr<void> owner;
  std::thread::id running_on;
};

Operation::Operation() = default;
Operation::~Operation() = default;

class Lifecycle::Finishing final : public Wait {
 public:
  Finishing(Lifecycle& lifecycle, Operation& operation)
      : lifecycle_(lifecycle), operation_(operation) {}

  bool is_over() override {
    return operation_.state.load(std::memory_order_relaxed) == Operation::State::finished ||
           (operation_.continuation != nullptr &&
            operation_.continuation->running_on == std::this_thread::get_id());
  }
  void supervise(Clock::time_point now) override { supervise(now, true); }
  void supervise(Clock::time_point now, bool is_waited_for) {
    lifecycle_.fabric_.check_peers(now);
    if (operation_.state == Operation::State::running && !lifecycle_.monitor_.has_failed())
      operation_.supervise(now, is_waited_for);
    lifecycle_.fabric_.settle();
  }
  bool tend(Lock& lock) override { return lifecycle_.tend_caller(lock); }

 private:
  Lifecycle& lifecycle_;
  Operation& operation_;
};

void Lifecycle::start(Operation& operation, Lock& lock) {
  operation.state.store(Operation::State::running, std::memory_order_relaxed);
  running_.push(&operation);
  operation.start(lock);
  fabric_.settle();
}

void Lifecycle::start_slowly(Operation& request) {
  Lock lock = fabric_.lock();
  start(request, lock);
  if (request.state.load(std::memory_order_relaxed) == Operation::State::finished) return;
  request.is_counted = true;
  fabric_.request_started();
  lock.unlock();
  note_used_by_this_thread(fabric_);
}

void Lifecycle::await(Operation& operation, Lock& lock) {
  if (operation.state.load(std::memory_order_relaxed) == Operation::State::finished) return;
  operation.reset_watchdog();
  Finishing wait(*this, operation);
  try {
    drive(fabric_, lock, wait, &operation.task());
  } catch (const std::bad_alloc&) {
    // The operation may be on the caller's stack, so it must end before anything is thrown.
    monitor_.fail_for(std::current_exception());
    drive(fabric_, lock, wait, &operation.task());
  }
}

Status Lifecycle::run(Operation& operation) {
  if (!operation.begin()) {
    Lock lock = fabric_.lock();
    start(operation, lock);
    await(operation, lock);
  }
  if (operation.error) std::rethrow_exception(operation.error);
  return operation.status;
}

void Lifecycle::mark_finished(Operation& operation) {
  if (std::exchange(operation.is_counted, false)) fabric_.request_ended();
  operation.state.store(Operation::State::finished, std::memory_order_release);
}

void Lifecycle::finish(Operation& operation) {
  running_.remove(&operation);
  Continuation* continuation = operation.continuation.get();
  if (continuation == nullptr || !continuation->function || operation.error)
    return mark_finished(operation);
  operation.state.store(Operation::State::continuing, std::memory_order_relaxed);
  fabric_.tasks().wake(*continuation);
}

void Lifecycle::wake_all() {
  for (Operation* one = running_.front(); one != nullptr; one = List<Operation>::after(one))
    fabric_.tasks().wake(one->task());
}

void Lifecycle::end_all(Lock& lock) {
  while (Operation* operation = running_.front()) {
    if (!operation->task().take_turn(lock, 0)) return;
  }
}

bool Lifecycle::tend_caller(Lock& lock) {
  if (!settings_.while_waiting || monitor_.has_failed()) return false;
  try {
    const Unlocked unlocked(lock);
    return settings_.while_waiting();
  } catch (...) {
    monitor_.fail_for(std::current_exception(), ErrorCode::aborted);
    return true;
  }
}

inline void Lifecycle::poll(Operation& request, Lock& lock) {
  const auto state = [&] { return request.state.load(std::memory_order_relaxed); };
  if (state() != Operation::State::finished) fabric_.progress(lock, &request.task());
  if (state() == Operation::State::running) {
    Finishing(*this, request).supervise(Clock::now(), false);
    const Unlocked unlocked(lock);
    help_other_fabrics(&fabric_);
    if (fabric_.is_crowded()) std::this_thread::yield();
  }
}

void Lifecycle::poll(Operation& request) {
  Lock lock = fabric_.lock();
  const Pin pin(fabric_, request);
  poll(request, lock);
}

bool Lifecycle::test(Operation& request) {
  Lock lock = fabric_.lock();
  const Pin pin(fabric_, request);
  poll(request, lock);
  if (request.state.load(std::memory_order_relaxed) != Operation::State::finished) return false;
  if (request.error) std::rethrow_exception(request.error);
  return true;
}

Status Lifecycle::wait(Operation& request) {
  Lock lock = fabric_.lock();
  const Pin pin(fabric_, request);
  await(request, lock);
  if (request.error) std::rethrow_exception(request.error);
  return request.status;
}

bool Lifecycle::wait_for_either(Operation& request, Rivals& rivals) {
  struct Either final : Wait {
    Either(Finishing& its_own, Rivals& its_rivals, Lock& its_lock)
        : own(its_own), rivals(its_rivals), lock(its_lock) {}

    bool is_over() override { return own.is_over() || rivals.has_finished(); }
    void supervise(Clock::time_point now) override {
      own.supervise(now);
      const Unlocked unlocked(lock);
      rivals.test();
    }
    bool tend(Lock& held) override { return own.tend(held); }

    Finishing& own;
    Rivals& rivals;
    Lock& lock;
  };

  Lock lock = fabric_.lock();
  const Pin pin(fabric_, request);
  request.reset_watchdog();
  Finishing own(*this, request);
  Either either(own, rivals, lock);
  drive(fabric_, lock, either, &request.task());
  return own.is_over();
}

void Lifecycle::then(Operation& request, std::function<void()> function,
                     std::shared_ptr<void> owner) {
  Lock lock = fabric_.lock();
  if (request.state == Operation::State::finished) {
    const bool has_succeeded = !request.error;
    lock.unlock();
    if (has_succeeded) function();
    return;
  }
  if (request.continuation == nullptr)
    request.continuation = std::make_unique<Continuation>(*this, request);
  Continuation& continuation = *request.continuation;
  if (request.state == Operation::State::running) continuation.owner.swap(owner);
  if (continuation.function) {
    function = [first = std::move(continuation.function), second = std::move(function)] {
      first();
      second();
    };
  }
  continuation.function = std::move(function);
}

void Lifecycle::destroy(Operation& request) noexcept {
  if (!fabric_.birthplace().allows_teardown()) return;
  // What these hold is the user's, and is destroyed without the lock.
  std::shared_ptr<const void> user_operator;
  std::function<void()> never_run;
  std::shared_ptr<void> owner;
  Lock lock = fabric_.lock();
  const Pin pin(fabric_, request);
  if (request.state == Operation::State::running &&
      std::uncaught_exceptions() > request.exceptions_at_start) {
    monitor_.fail(ErrorCode::aborted, fmt::format("rank {} threw while it had a request in flight",
                                                  monitor_.members().rank()));
  }
  await(request, lock);
  user_operator = std::move(request.function);
  if (request.continuation != nullptr) {
    never_run = std::exchange(request.continuation->function, nullptr);
    owner = std::move(request.continuation->owner);
  }
  request.is_abandoned = true;
}

}  // namespace stretto::detail
