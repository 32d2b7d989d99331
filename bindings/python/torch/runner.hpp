// Runs one call in the right form: enqueued on its GPU stream once the group may, and otherwise to
// its end.
#pragma once

#include <functional>

#include "census.hpp"
#include "flight.hpp"
#include "tally.hpp"

namespace stretto::pytorch {

using Body = std::function<void(stretto_comm*)>;

/// One thread at a time calls `run`.
class Runner {
 public:
  struct Task {
    c10d::OpType type;
    Body body;
    StreamOrder order;
    Milliseconds timeout;
  };

  /// Without a census, this rank never enqueues, and so no other does.
  void start(stretto_comm* comm, std::optional<Census> census) {
    comm_ = comm;
    census_ = std::move(census);
  }

  [[nodiscard]] stretto_comm* comm() const { return comm_; }
  [[nodiscard]] Gpus& gpus() const { return *gpus_; }
  [[nodiscard]] Lookout& lookout() const { return *lookout_; }

  /// Whether `run` would return at once.
  [[nodiscard]] bool enqueues(const Task& task) const { return device_comm(task) != nullptr; }

  /// Null if the call has ended.
  std::shared_ptr<const Flight> run(const Task& task) try {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    task.type == Op::BARRIER ? gpus_->finish() : gpus_->check();
    if (std::exchange(timeout_, task.timeout) != task.timeout) set_timeout(comm(), timeout_);
    const std::optional<c10::Stream>& stream = task.order.stream();
    if (const Gpus::Comm comm = device_comm(task); comm && stream) {
      set_timeout(comm.get(), task.timeout);
      if (task.order.is_captured()) gpus_->note_capture();
      task.order.enqueue(comm.get(), task.body);
      task.order.is_captured() ? tally_->note_capture() : tally_->count_call();
      return std::make_shared<Flight>(gpus_, *stream, task.order.is_captured());
    }
    TORCH_CHECK_VALUE(!task.order.is_captured(),
                      "stretto: a graph can capture a call only if it is not sparse, and its group "
                      "enqueues, which starts after an all_reduce of GPU tensors on every rank");
    have_peers_enqueued(task) ? run_beside_enqueued(task) : run_to_its_end(task);
    return nullptr;
  } catch (const c10::DistBackendError& error) {
    // The group fails as a whole, or a peer could wait in its other communicator.
    if (gpus_->are_in_use()) abort(error.msg().c_str());
    throw;
  }

  void abort(const char* reason) {
    stretto_abort(comm(), reason);
    gpus_->abort(reason);
    const std::scoped_lock lock(tally_mutex_);
    if (tally_) tally_->abort(reason);
  }

  /// Waits for the enqueued calls. `abort` still ends them.
  void land() {
    gpus_->close();
    lookout_->stop();
    const std::scoped_lock lock(tally_mutex_);
    tally_.reset();
  }

  /// Hands over the host's communicator, which the caller frees.
  stretto_comm* release() { return std::exchange(comm_, nullptr); }

 private:
  using Op = c10d::OpType;

  static double seconds(Milliseconds time) { return std::chrono::duration<double>(time).count(); }

  static void set_timeout(stretto_comm* comm, Milliseconds timeout) {
    check(stretto_set_timeout(comm, seconds(timeout)));
  }

  static bool has_root(Op type) {
    return type == Op::BROADCAST || type == Op::REDUCE || type == Op::GATHER || type == Op::SCATTER;
  }

  /// The host must know how many entries a sparse tensor has.
  static std::optional<c10::Device> device_to_enqueue_on(const Task& task) {
    const std::optional<c10::Stream>& stream = task.order.stream();
    if (!stream || task.type == Op::_ALLREDUCE_SPARSE) return {};
    return stream->device();
  }

  [[nodiscard]] Gpus::Comm device_comm(const Task& task) const {
    const std::optional<c10::Device> device = device_to_enqueue_on(task);
    return device ? gpus_->find(*device) : nullptr;
  }

  bool have_peers_enqueued(const Task& task) {
    if (!tally_) return false;
    const Tally::Answer answer = tally_->ask(seconds(task.timeout));
    if (answer == Tally::Answer::timed_out) check(STRETTO_TIMEOUT);
    return answer == Tally::Answer::some_enqueued;
  }

  /// Enqueues the call on copies of its CPU tensors, and waits for it.
  void run_beside_enqueued(const Task& task) {
    TORCH_CHECK_WITH(
        DistBackendError,
        !task.order.stream() && task.type != Op::BARRIER && task.type != Op::_ALLREDUCE_SPARSE,
        "stretto: mismatch: where rank ", stretto_rank(comm()), " calls ",
        c10d::opTypeToString(task.type),
        ", another has enqueued a call of another kind, or on another of its GPUs");
    const c10::Stream stream = gpus_->side_stream(first_gpu_);
    const Gpus::Comm comm = gpus_->find(first_gpu_);
    set_timeout(comm.get(), task.timeout);
    const Flat::CopiesOn copies(first_gpu_);
    StreamOrder(first_gpu_, stream).run(comm.get(), task.body);
    tally_->count_call();
    gpus_->check();
  }

  /// Collective.
  bool start_enqueuing(c10::Device device) {
    if (!gpus_->open(comm(), device)) return false;
    if (tally_) return true;
    stretto_comm* copy = nullptr;
    check(stretto_duplicate(comm(), &copy));
    const std::scoped_lock lock(tally_mutex_);
    tally_ = std::make_unique<Tally>(copy);
    first_gpu_ = device;
    return true;
  }

  /// A call with a root may end on one rank long before another has signed. So its census leaves
  /// the question open, and only the first such call takes one.
  void run_to_its_end(const Task& task) {
    const std::optional<c10::Device> device = device_to_enqueue_on(task);
    const bool is_rooted = has_root(task.type);
    const bool asks = device && census_ && !(is_rooted && has_asked_);
    if (asks) census_->sign(calls_);
    task.order.run(comm(), task.body);
    if (tally_) tally_->count_call();
    const std::uint64_t call = calls_++;
    if (!asks) return;
    const bool is_unanimous = census_->is_unanimous(call);
    has_asked_ = !is_unanimous;
    if (is_unanimous ? !start_enqueuing(*device) : !is_rooted) census_.reset();
  }

  stretto_comm* comm_ = nullptr;
  std::optional<Census> census_;
  std::shared_ptr<Gpus> gpus_ = std::make_shared<Gpus>();
  std::shared_ptr<Lookout> lookout_ = std::make_shared<Lookout>();
  std::unique_ptr<Tally> tally_;  // from when the group enqueues
  std::mutex tally_mutex_;        // for `abort`, which any thread may call
  c10::Device first_gpu_ = c10::kCPU;
  Milliseconds timeout_{-1};  // that the host's communicator has
  std::uint64_t calls_ = 0;   // that have run to their end
  bool has_asked_ = false;
};

}  // namespace stretto::pytorch
