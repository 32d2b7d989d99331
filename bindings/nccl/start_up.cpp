#include "bindings/nccl/start_up.hpp"

#include "bindings/nccl/errors.hpp"

namespace stretto::nccl {
namespace {

Error abortion() {
  return {ErrorCode::aborted, "the communicator was aborted during its start-up"};
}

}  // namespace

void StartUp::expect() { state_ = State::running; }

bool StartUp::run(const std::function<void()>& steps) noexcept {
  std::exception_ptr failure;
  try {
    if (!is_aborted_) steps();
  } catch (...) {
    failure = std::current_exception();
  }
  const std::scoped_lock lock(mutex_);
  end(is_aborted_ ? std::make_exception_ptr(abortion()) : failure);
  return state_ == State::succeeded;
}

void StartUp::use(stretto_comm* host, const std::function<void()>& step) {
  const auto set = [this](stretto_comm* in_use) {
    const std::scoped_lock lock(mutex_);
    host_in_use_ = in_use;
  };
  set(host);
  const std::shared_ptr<void> until_return(nullptr, [&](void* /*unused*/) { set(nullptr); });
  step();
}

void StartUp::end(std::exception_ptr failure) {
  if (!is_running()) return;
  failure_ = std::move(failure);
  state_ = failure_ ? State::failed : State::succeeded;
  ended_.notify_all();
}

bool StartUp::await_thread() const {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return !is_running(); });
  return !is_left_behind_;
}

void StartUp::await() const {
  if (is_running()) static_cast<void>(await_thread());
  if (state_ == State::failed) std::rethrow_exception(failure_);
  if (state_ == State::put_off) throw Refusal("the communicator is made only when its group ends");
}

// The steps go from one communicator to the next, so a single abort could fall between two.
bool StartUp::abort() {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  if (state_ == State::succeeded) return false;
  is_aborted_ = true;
  for (int tries = 0; is_running() && tries < 200; ++tries) {
    stretto_abort(host_in_use_, "ncclCommAbort");
    ended_.wait_for(lock, 5ms);
  }
  if (is_running()) is_left_behind_ = true;
  end(std::make_exception_ptr(abortion()));
  return true;
}

}  // namespace stretto::nccl
