#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "tensors.hpp"

namespace stretto::pytorch {

using Milliseconds = std::chrono::milliseconds;

/// What collectives and messages have in common: tensors, and a future of them.
class Work : public c10d::Work {
 public:
  /// On a GPU, the future's callbacks get streams that it orders with those of whoever waits for
  /// them.
  Work(int rank, c10d::OpType type, Tensors results, bool expects_callbacks)
      : c10d::Work(rank, type),
        results_(std::move(results)),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::ofTensors(),
            expects_callbacks ? gpus_of(results_) : std::vector<c10::Device>())) {
    // First, so that a finished work has a finished future, and later callbacks can wait for it.
    future_->addCallback([this](c10::ivalue::Future& future) { finish(future.exception_ptr()); },
                         false);
  }

  Tensors result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  /// Whether it has ended, and so have its callbacks.
  [[nodiscard]] bool is_settled() const { return is_settled_; }

 protected:
  /// Only the first call counts. The future's callbacks run here.
  void complete(const std::exception_ptr& error) {
    if (is_complete_.exchange(true)) return;
    error ? future_->setError(error) : future_->markCompleted(results_);
    is_settled_ = true;
  }

  [[nodiscard]] const Tensors& results() const { return results_; }

 private:
  static std::vector<c10::Device> gpus_of(const Tensors& tensors) {
    if (tensors.empty() || tensors[0].is_cpu()) return {};
    return {tensors[0].device()};
  }

  Tensors results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::atomic<bool> is_complete_ = false;
  std::atomic<bool> is_settled_ = false;
};

}  // namespace stretto::pytorch
