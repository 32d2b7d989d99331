#include "collectives/communicator/local_operation.hpp"

#include "collectives/devices/conveyors.hpp"
#include "collectives/engines/card_engine.hpp"
#include "support/copy.hpp"

namespace stretto::detail {

LocalOperation::LocalOperation(Monitor& monitor, Lifecycle& lifecycle, Order order,
                               const Call& call, std::unique_ptr<Locations> its_locations)
    : monitor_(monitor),
      lifecycle_(lifecycle),
      order_(order),
      call_(call),
      right_(call.extras != nullptr ? call.extras->right : nullptr) {
  call_.extras = nullptr;
  locations = std::move(its_locations);
}

bool LocalOperation::suits_gpu() const {
  const Devices devices = locations->devices();
  if (!devices.any() || locations->shadows().any()) return false;
  if (is(call_, Verb::copy)) return true;
  const auto addresses = reinterpret_cast<std::uintptr_t>(call_.input) |
                         reinterpret_cast<std::uintptr_t>(call_.output) |
                         reinterpret_cast<std::uintptr_t>(right_);
  return operator_of(call_.op.builtin.code).has(OperatorRow::runs_on_gpu) &&
         call_.op.user == nullptr && !is_compound(call_.type) && devices.input == devices.output &&
         devices.input == locations->right_device() && addresses % call_.element_bytes == 0 &&
         require_gpu().has_kernels(devices.input);
}

void LocalOperation::enqueue() const {
  const std::size_t bytes = call_.output_count * call_.element_bytes;
  if (is(call_, Verb::copy)) {
    if (call_.output != call_.input)
      require_gpu().copy(locations->stream(), call_.output, call_.input, bytes);
    return;
  }
  require_gpu().launch(locations->stream(), {.kind = STRETTO_REDUCE,
                                             .type = static_cast<stretto_type>(call_.type),
                                             .op = call_.op.builtin.code,
                                             .ranks = 2,
                                             .root = 0,
                                             .factor = call_.op.builtin.factor,
                                             .block_bytes = bytes,
                                             .first = 0,
                                             .end = bytes,
                                             .inputs = {static_cast<const char*>(call_.input),
                                                        static_cast<const char*>(right_)},
                                             .outputs = {static_cast<char*>(call_.output)}});
}

void LocalOperation::run_on_host() const {
  const Devices devices = locations != nullptr ? locations->devices() : Devices();
  if (is(call_, Verb::copy)) {
    BounceBuffer(std::max(devices.input, devices.output))
        .copy(call_.output, call_.input, call_.output_count * call_.element_bytes);
    return;
  }
  const Reduction reduction(best_kernels(), call_, 2);
  const Pieces pieces(call_.output_count, 2 * mib / call_.element_bytes);
  const auto on = [&](int device) {
    return Cut{.pieces = pieces, .element_bytes = call_.element_bytes, .device = device};
  };
  PieceReader left(call_.input, on(devices.input));
  PieceReader right(right_, on(locations != nullptr ? locations->right_device() : on_host));
  PieceWriter output(call_.output, on(devices.output));
  for (std::size_t index = 0; index < pieces.size() && pieces.count() != 0; ++index) {
    const std::array operands{left.open(index), right.open(index)};
    void* result = output.open(index);
    reduction.apply({operands}, {{&result, 1}}, pieces[index].count);
    output.close(index);
  }
}

bool LocalOperation::run_elsewhere() {
  Lock lock = monitor_.fabric().lock();
  const Timeout timeout = monitor_.timeout();
  lock.unlock();
  if (run_on_card(call_, *locations, card_of(monitor_.fabric()), order_, timeout)) return true;
  const bool is_on_gpu = suits_gpu();
  if (is_on_gpu) enqueue();
  locations->mark();
  if (is_on_gpu && locations->is_waiting() && !monitor_.has_failed()) return false;
  locations->wait(timeout);
  if (!is_on_gpu) run_on_host();
  locations->shadows().write_back();
  return true;
}

bool LocalOperation::begin() try {
  if (locations != nullptr) return run_elsewhere();
  run_on_host();
  return true;
} catch (...) {
  error = std::current_exception();
  if (locations != nullptr) locations->shadows().forget_fetch();
  return true;
}

bool LocalOperation::take_turn(Lock& lock, unsigned /*patience*/) {
  if (is_working_ || state.load(std::memory_order_relaxed) != State::running) return false;
  Fabric& fabric = monitor_.fabric();
  try {
    if (!monitor_.has_failed() && !locations->is_ready()) {
      fabric.stay_awake();
      fabric.tasks().wake(*this);
      return false;
    }
  } catch (const std::exception&) {
    monitor_.fail_for(std::current_exception());
  }
  if (monitor_.has_failed()) {
    error = monitor_.hand_out_failure();
    const Timeout timeout = monitor_.timeout();
    const Working working(lock, is_working_);
    locations->wait_or_give_up(timeout);  // since the GPU has been given the buffers
  }
  fabric.tasks().remove(*this);
  lifecycle_.finish(*this);
  return true;
}

std::optional<Awaited> LocalOperation::awaited() const {
  return Awaited{.name = kind_of(call_.kind).name, .is_gpu_stream = true};
}

}  // namespace stretto::detail
