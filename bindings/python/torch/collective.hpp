// The work of a collective. Where its call is enqueued, the host's part ends there: futures then
// carry an event, and `wait` makes the caller's stream wait.
#pragma once

#include "runner.hpp"

namespace stretto::pytorch {

struct Order {
  const char* backend;
  Call call;
  Tensors results;
  Body body;
  bool is_async;
  Milliseconds timeout;
  at::Tensor weight;  // if the call reads one on the GPU
};

class Collective : public Work {
 public:
  /// The runner must outlive every call of a member but the destructor.
  Collective(int rank, Runner& runner, Order order, c10::Device device)
      : Collective(rank, runner, order, device, tensors_to_hold(order, device)) {}
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;

  ~Collective() override {
    try {
      if (flight_) flight_->protect(held_);
    } catch (const c10::Error& error) {
      TORCH_WARN("stretto: ", error.msg());
    }
  }

  /// With a timeout, the host waits too.
  bool wait(Milliseconds timeout) override {
    const Deadline deadline(timeout);
    Work::wait(timeout);
    if (!is_enqueued_ || timeout == kNoTimeout) return true;
    while (!flight_->has_ended()) {
      TORCH_CHECK_WITH(DistBackendError, deadline.pause(), "stretto: timed out after ",
                       timeout.count(), " ms of waiting for a call on the GPU");
    }
    runner_.gpus().check();
    return true;
  }

  /// Work::wait ends with this, and holds its mutex meanwhile.
  void synchronize() override {
    Work::synchronize();
    if (!is_enqueued_) return;
    flight_->join();
    if (!is_joined_.exchange(true)) held_.clear();
  }

  /// Whether the host's part has ended.
  bool has_run() { return Work::isCompleted(); }
  bool isCompleted() override { return has_run() && (!is_enqueued_ || flight_->has_ended()); }
  [[nodiscard]] bool isSuccess() const override { return !exception(); }

  [[nodiscard]] std::exception_ptr exception() const override {
    return is_enqueued_ ? flight_->failure() : Work::exception();
  }

  Future getFutureResult() override {
    Future on_host = Work::getFutureResult();
    if (!task_.order.stream() || task_.order.is_captured()) return on_host;
    Future outcome = new_outcome();
    on_host->addCallback([this, outcome](c10::ivalue::Future& ended) {
      is_enqueued_ ? runner_.lookout().watch(flight_, outcome)
                   : outcome->markCompleted(ended.value());
    });
    return outcome;
  }

  [[nodiscard]] const Runner::Task& task() const { return task_; }

  /// Returns what it failed with.
  std::exception_ptr run() try {
    flight_ = runner_.run(task_);
    // Now, since its event must come before the side stream's next call.
    if (flight_ && task_.order.is_aside()) Work::getFuture();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }

  void let_go_and_announce(const Future& future) {
    task_.body = nullptr;
    if (!flight_ || !task_.order.is_aside()) held_.clear();
    is_enqueued_ = flight_ != nullptr;
    const c10::OptionalStreamGuard guard(flight_ && future ? task_.order.stream() : std::nullopt);
    announce(future);
  }

 private:
  Collective(int rank, Runner& runner, Order& order, c10::Device device, Tensors held)
      : Work(rank, order.backend, order.call, std::move(order.results), order.is_async),
        runner_(runner),
        task_{order.call.type, std::move(order.body),
              order.is_async && !device.is_cpu()
                  ? StreamOrder(device, runner.gpus().side_stream(device))
                  : StreamOrder(device),
              order.timeout},
        held_(std::move(held)) {}

  static Tensors tensors_to_hold(const Order& order, c10::Device device) {
    if (device.is_cpu()) return {};
    Tensors all = order.results;
    all.insert(all.end(), order.call.inputs.begin(), order.call.inputs.end());
    if (order.weight.defined()) all.push_back(order.weight);
    return all;
  }

  Runner& runner_;
  Runner::Task task_;
  std::shared_ptr<const Flight> flight_;
  std::atomic<bool> is_enqueued_ = false;  // after which other threads may use the flight
  std::atomic<bool> is_joined_ = false;
  /// torch reuses memory in the order of the caller's stream, so they are held until that waits.
  Tensors held_;
};

}  // namespace stretto::pytorch
