#pragma once

#include <ATen/record_function.h>

#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "tensors.hpp"

namespace stretto::pytorch {

/// What torch.profiler shows of a call, under a title such as "stretto:all_reduce".
struct Call {
  c10d::OpType type;
  const char* name;
  at::TensorList inputs;
};

/// As `get_future_result` gives it.
inline c10::IValue outcome_of(const std::exception_ptr& error) {
  auto outcome = c10d::WorkResult::SUCCESS;
  try {
    if (error) std::rethrow_exception(error);
  } catch (const TimedOut&) {
    outcome = c10d::WorkResult::TIMEOUT;
  } catch (...) {
    outcome = c10d::WorkResult::COMM_ERROR;
  }
  return static_cast<std::int64_t>(outcome);
}

/// What collectives and messages have in common: tensors, futures, and an event in the profiler.
/// Most callers ask for no future, so those are made on demand.
class Work : public c10d::Work {
 public:
  using Future = c10::intrusive_ptr<c10::ivalue::Future>;

  /// On a GPU, the future's callbacks get streams that it orders with those of whoever waits for
  /// them.
  Work(int rank, const char* backend, const Call& call, Tensors results, bool expects_callbacks)
      : Work(rank, backend, call, at::hasCallbacks()) {
    results_ = std::move(results);
    if (expects_callbacks && !results_.empty() && !results_[0].is_cpu()) {
      gpus_ = {results_[0].device()};
    }
  }

  Tensors result() override { return results_; }

  Future getFuture() override {
    const std::scoped_lock lock(futures_mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), gpus_);
    if (has_ended_) {
      give_tensors(*future_);
    } else {
      // First, so that a finished work has a finished future, and later callbacks can wait for it.
      future_->addCallback([this](c10::ivalue::Future&) { finish_and_report(); }, false);
    }
    return future_;
  }

  Future getFutureResult() override {
    const std::scoped_lock lock(futures_mutex_);
    if (outcome_) return outcome_;
    // The flight recorder asks after every call.
    static const Future& success = *new Future(new_outcome(outcome_of(nullptr)));
    if (has_ended_) return error_ ? new_outcome(outcome_of(error_)) : success;
    outcome_ = new_outcome();
    return outcome_;
  }

  // Newer releases call this, and older ones do not declare it.
  // NOLINTNEXTLINE(modernize-use-override)
  [[nodiscard]] bool hasFutureResult() const { return true; }

  /// Fixes the result, once. Returns the future if it has been asked for, to pass to `announce`.
  Future end(const std::exception_ptr& error) {
    const std::scoped_lock lock(futures_mutex_);
    has_ended_ = true;
    error_ = error;
    return future_;
  }

  /// Wakes those who wait, and runs the futures' callbacks.
  void announce(const Future& future) { future ? give_tensors(*future) : finish_and_report(); }

 protected:
  /// Shows in the profiler, as "stretto:wait", for as long as it lives.
  class Waiting {
   public:
    explicit Waiting(const Work& work) {
      if (at::hasCallbacks() && event_.emplace(at::RecordScope::USER_SCOPE).isActive()) {
        event_->before(std::string(work.backend_) + ":wait");
      }
    }

   private:
    std::optional<at::RecordFunction> event_;
  };

  static Future new_outcome(std::optional<c10::IValue> outcome = {}) {
    Future future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
    if (outcome) future->markCompleted(*outcome);
    return future;
  }

 private:
  Work(int rank, const char* backend, const Call& call, bool is_profiled)
      : c10d::Work(rank, call.type,
                   is_profiled ? c10::str(backend, ":", call.name).c_str() : nullptr,
                   is_profiled ? std::optional(call.inputs.vec()) : std::nullopt),
        backend_(backend) {}

  void give_tensors(c10::ivalue::Future& future) const {
    error_ ? future.setError(error_) : future.markCompleted(results_);
  }

  // `outcome_` no longer changes.
  void finish_and_report() {
    finish(error_);
    if (outcome_) outcome_->markCompleted(outcome_of(error_));
  }

  const char* backend_;
  Tensors results_;
  std::vector<c10::Device> gpus_;
  std::mutex futures_mutex_;
  Future future_;
  Future outcome_;
  bool has_ended_ = false;
  std::exception_ptr error_;
};

}  // namespace stretto::pytorch
