#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "tensors.hpp"

namespace stretto::pytorch {

using Milliseconds = std::chrono::milliseconds;

/// What collectives and messages have in common: tensors, and a future of them.
class Work : public c10d::Work {
 public:
  Work(int rank, c10d::OpType type, Tensors results)
      : c10d::Work(rank, type),
        results_(std::move(results)),
        future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors())) {}

  Tensors result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 protected:
  /// Only the first call counts. The future's callbacks run here, and may wait for this work.
  void complete(const std::exception_ptr& error) {
    if (is_complete_.exchange(true)) return;
    finish(error);
    error ? future_->setError(error) : future_->markCompleted(results_);
  }

  [[nodiscard]] const Tensors& results() const { return results_; }

 private:
  Tensors results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::atomic<bool> is_complete_ = false;
};

}  // namespace stretto::pytorch
