// copy and combine, which involve no other rank.
#include <algorithm>

#include "collectives/runtime/group.hpp"
#include "support/copy.hpp"

namespace stretto::detail {
namespace {

/// Whether the GPU can do it all, in its stream's own time.
bool suits_gpu(const Operation& operation) {
  const Call& call = operation.call;
  const Devices devices = operation.site.devices();
  if (!devices.any() || is(call, Verb::copy)) return devices.any();
  const auto addresses = reinterpret_cast<std::uintptr_t>(call.input) |
                         reinterpret_cast<std::uintptr_t>(call.output) |
                         reinterpret_cast<std::uintptr_t>(operation.extras.right);
  return call.op.user == nullptr && devices.input == devices.output &&
         devices.input == operation.site.right_device() && addresses % call.element_bytes == 0;
}

void enqueue(const Operation& operation) {
  const Call& call = operation.call;
  const std::size_t bytes = call.output_count * call.element_bytes;
  if (is(call, Verb::copy)) {
    if (call.output != call.input)
      require_gpu().copy(operation.site.stream(), call.output, call.input, bytes);
    return;
  }
  require_gpu().launch(operation.site.stream(), {STRETTO_REDUCE,
                                                 static_cast<stretto_type>(call.type),
                                                 call.op.builtin.code,
                                                 2,
                                                 0,
                                                 call.op.builtin.factor,
                                                 bytes,
                                                 0,
                                                 bytes,
                                                 {static_cast<const char*>(call.input),
                                                  static_cast<const char*>(operation.extras.right)},
                                                 {static_cast<char*>(call.output)}});
}

void combine_on_host(const Operation& operation, const KernelTable& kernels) {
  const Call& call = operation.call;
  const Reduction reduction(kernels, call, 2);
  Window left(operation.site.input().device);
  Window right(operation.site.right_device());
  Window output(operation.site.output().device);
  const std::size_t longest = std::max<std::size_t>(2 * mib / call.element_bytes, 1);
  for (std::size_t done = 0; done < call.output_count; done += longest) {
    const std::size_t count = std::min(longest, call.output_count - done);
    const std::size_t offset = done * call.element_bytes;
    const std::size_t bytes = count * call.element_bytes;
    const std::array operands{left.read(offset_by(call.input, offset), bytes),
                              right.read(offset_by(operation.extras.right, offset), bytes)};
    output.write(offset_by(call.output, offset), bytes,
                 [&](void* result) { reduction.apply({operands}, {{&result, 1}}, count); });
  }
}

}  // namespace

bool Group::run_on_card(const Operation& operation) {
  const Call& call = operation.call;
  const CardOperands operands = operation.card_buffers.operands();
  const CardSlice& input = operands.input;
  const CardSlice& output = operands.output;
  const std::size_t bytes = call.output_count * call.element_bytes;
  if (operation.site.has_gpu()) return false;
  if (is(call, Verb::copy) && !(input && output)) {
    if (input) input.memory->read(input.offset, call.output, bytes);
    if (output) output.memory->write(output.offset, call.input, bytes);
    return true;
  }
  CardDriver* card = fabric_->card();
  if (card == nullptr || !input || !output || !operation.card_buffers.are_on(*card)) return false;
  if (is(call, Verb::copy)) {
    card->copy(operands, bytes, settings_.timeout);
    return true;
  }
  stretto_signature what{};
  what.count = call.output_count;
  what.type = call.type;
  what.op = call.op.builtin.code;
  return operands.right &&
         card->combine(operands, what, settings_.order == Order::any, settings_.timeout);
}

void Group::start_local(Operation& operation) try {
  const Call& call = operation.call;
  if (operation.card_buffers.any() && run_on_card(operation)) return;
  operation.card_buffers.fetch();
  const bool is_on_gpu = suits_gpu(operation);
  if (is_on_gpu) enqueue(operation);
  operation.site.mark();
  if (operation.site.is_waiting() && is_on_gpu && !has_failed()) {
    operation.state = Operation::State::running;
    fabric_->operation_started();
    step_by_step(operation);
    return;
  }
  operation.site.wait(settings_.timeout);
  if (!is_on_gpu && is(call, Verb::copy)) {
    copy_data(call.output, call.input, call.output_count * call.element_bytes);
  } else if (!is_on_gpu) {
    combine_on_host(operation, kernels_);
  }
  operation.card_buffers.write_back();
} catch (...) {
  operation.error = std::current_exception();
  write_back_to_card(operation);
}

}  // namespace stretto::detail
