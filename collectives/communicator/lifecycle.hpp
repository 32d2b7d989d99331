// The life of a communicator's operations: starting, waiting, continuations and freeing.
#pragma once

#include "collectives/communicator/operation.hpp"
#include "collectives/network/waiting.hpp"
#include "collectives/setup/settings.hpp"

namespace stretto::detail {

/// The other requests of a wait for any, which may be of any communicators.
class Rivals {
 public:
  virtual bool has_finished() = 0;
  /// Tests each. It is called with no lock.
  virtual void test() = 0;

 protected:
  ~Rivals() = default;
};

class Lifecycle {
 public:
  Lifecycle(Monitor& monitor, const Settings& settings)
      : monitor_(monitor), fabric_(monitor.fabric()), settings_(settings) {}

  // These take the lock when they need it.

  /// The whole of a blocking call, whose operation is on the stack.
  Status run(Operation& operation);
  /// An operation for a Request. Its constructor runs with the lock, and so does little.
  template <class Made, class... Args>
  Made& make(Args&&... args) {
    const Lock lock = fabric_.lock();
    void* memory = fabric_.allocate(sizeof(Made));
    auto* operation = new (memory) Made(std::forward<Args>(args)...);
    operation->allocated_bytes = sizeof(Made);
    operation->exceptions_at_start = std::uncaught_exceptions();
    return *operation;
  }
  [[gnu::always_inline]] void start(Operation& request) {
    if (request.error) request.error = nullptr;
    request.is_reported = false;
    if (!request.begin()) start_slowly(request);
  }
  bool test(Operation& request);
  /// A test that throws no failure.
  void poll(Operation& request);
  Status wait(Operation& request);
  /// Waits until the request or one of its rivals has finished, and throws the failure of neither.
  /// True if it was the request.
  bool wait_for_either(Operation& request, Rivals& rivals);
  /// `owner` is kept until the continuation has run.
  void then(Operation& request, std::function<void()> function, std::shared_ptr<void> owner);
  void destroy(Operation& request) noexcept;

  // With the lock.

  [[nodiscard]] bool is_idle() const { return running_.empty(); }
  void finish(Operation& operation);
  /// For a communicator that has failed: arranges for every operation to end.
  void wake_all();
  /// Ends them now, but for those that another thread is working on.
  void end_all(Lock& lock);
  /// Runs Options::while_waiting with the lock released, and returns whether to stay awake.
  bool tend_caller(Lock& lock);

 private:
  friend struct Continuation;
  class Pin;
  class Finishing;

  void start(Operation& operation, Lock& lock);
  void start_slowly(Operation& request);
  void poll(Operation& request, Lock& lock);
  void await(Operation& operation, Lock& lock);
  void mark_finished(Operation& operation);

  Monitor& monitor_;
  Fabric& fabric_;
  const Settings& settings_;
  List<Operation> running_;
};

}  // namespace stretto::detail
