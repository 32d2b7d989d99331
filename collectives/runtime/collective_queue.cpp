#include "collectives/runtime/collective_queue.hpp"

#include "collectives/runtime/group.hpp"

namespace stretto::detail {
namespace {

bool uses_streams(const Operation& operation) { return operation.extras.input_stream != -1; }
bool is_adapted(const Operation& operation) {
  return is_compressed(operation.call) || uses_streams(operation);
}

}  // namespace

void CollectiveQueue::push(Operation& operation) {
  queue_.push(&operation);
  length_.store(length_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

bool CollectiveQueue::advance() {
  bool advanced = false;
  while (Operation* operation = queue_.front()) {
    const stretto_result result = advance(*operation);
    if (result == STRETTO_DONE && router_.has_run_schedule())
      group_.check_unclaimed(operation->collective.signature);
    if (result == STRETTO_STALLED || group_.has_failed()) break;
    advanced = true;
    ++operation->activity;
    if (result != STRETTO_DONE) break;
    if (is_observed(*operation)) {
      const Call& call = operation->call;
      const std::size_t bytes =
          is_variable(call.kind)
              ? std::max(call.input_count, call.output_count) * call.element_bytes
              : larger_bytes(operation->collective, group_.size());
      timeline_->leave(operation->collective, bytes, router_.last_algorithm());
    }
    queue_.pop();
    stage_ = Stage::arrive;
    done_ = 0;
    length_.store(length_.load(std::memory_order_relaxed) - 1, std::memory_order_release);
    group_.finish(*operation);
  }
  return advanced;
}

bool CollectiveQueue::is_observed(const Operation& operation) const {
  return timeline_ != nullptr && operation.collective.signature.call < CallHistory::start_up_calls;
}

stretto_result CollectiveQueue::exchange_arrivals(Operation& operation) {
  if (std::exchange(stage_, Stage::arriving) == Stage::arrive) {
    router_.prepare_question(operation.collective, timeline_->arrive());
  }
  const stretto_result result = router_.ask(operation);
  if (result == STRETTO_DONE) timeline_->all_have_arrived();
  return result;
}

stretto_result CollectiveQueue::advance(Operation& operation) {
  if (!group_.is_ready(operation)) return STRETTO_STALLED;
  if (stage_ < Stage::offer) {
    const stretto_result result =
        is_observed(operation) ? exchange_arrivals(operation) : STRETTO_DONE;
    if (result != STRETTO_DONE) return result;
    stage_ = Stage::offer;
  }
  Devices devices = operation.site.devices();
  if (operation.collective.input == nullptr) devices.input = on_host;
  if (operation.collective.output == nullptr) devices.output = on_host;
  if (!is_adapted(operation)) return router_.advance(operation, operation.collective, devices);
  if (stage_ == Stage::offer) {
    const stretto_result result =
        uses_streams(operation) ? STRETTO_DECLINED : router_.offer_to_card(operation);
    if (result != STRETTO_DECLINED) return result;
    operation.card_buffers.fetch();
    stage_ = Stage::fill;
  }
  if (stage_ == Stage::fill) {
    fill(operation);
    stage_ = Stage::filling;
  }
  if (stage_ < Stage::drain) {
    if (stage_ == Stage::filling && operation.pending != 0) return STRETTO_STALLED;
    stage_ = Stage::running;
    const stretto_result result =
        router_.advance(operation, chunk_, uses_streams(operation) ? devices : Devices());
    if (result != STRETTO_DONE) return result;
    drain(operation);
    stage_ = Stage::drain;
  }
  if (operation.pending != 0) return STRETTO_STALLED;
  done_ += chunk_.count;
  stage_ = Stage::fill;
  if (uses_streams(operation)) {
    chunk_input_ = {};
    chunk_output_ = {};
  }
  return done_ == operation.collective.count ? STRETTO_DONE : STRETTO_ADVANCED;
}

void CollectiveQueue::fill(Operation& operation) {
  const Collective& whole = operation.collective;
  const Call& call = operation.call;
  chunk_ = whole;
  if (uses_streams(operation)) {
    const std::size_t bytes = whole.count * whole.element_bytes;
    Transfer& pull = operation.receive.transfer;
    pull = {.owner = &operation,
            .peer = any_source,
            .tag = operation.extras.input_stream,
            .data = chunk_input_.reserve(bytes),
            .bytes = bytes};
    group_.streams().pull(pull);
    chunk_.input = pull.data;
    if (operation.extras.output_stream != -1 && group_.rank() == call.peer)
      chunk_.output = pull.data;
    return;
  }
  const auto wire = static_cast<stretto_type>(call.wire);
  const std::size_t inputs = has_input_blocks(call.kind) ? group_.size() : 1;
  const std::size_t outputs = has_output_blocks(call.kind) ? group_.size() : 1;
  Call narrowed = call;
  narrowed.type = wire;
  narrowed.element_bytes = sizeof(f16);
  chunk_.reduction = Reduction(group_.kernels(), narrowed, group_.size());
  chunk_.element_bytes = sizeof(f16);
  chunk_.count = std::min(whole.count - done_, divide_up(compression_chunk_bytes / sizeof(f16),
                                                         std::max(inputs, outputs)));
  const std::size_t block_bytes = chunk_.count * sizeof(f16);
  if (whole.output != nullptr) chunk_.output = chunk_output_.reserve(outputs * block_bytes);
  if (whole.input == nullptr) return;
  std::byte* halves = chunk_input_.reserve(inputs * block_bytes);
  chunk_.input = halves;
  if (call.kind == STRETTO_BCAST) chunk_.output = halves;
  if (call.kind == STRETTO_BCAST && group_.rank() != call.peer) return;
  Window window(operation.site.input().device);
  for (std::size_t block = 0; block < inputs; ++block) {
    const float* floats = static_cast<const float*>(whole.input) + block * whole.count + done_;
    narrow(group_.kernels(), wire, window.read(floats, chunk_.count * sizeof(float)),
           halves + block * block_bytes, chunk_.count);
  }
}

void CollectiveQueue::drain(Operation& operation) {
  const Collective& whole = operation.collective;
  const Call& call = operation.call;
  if (uses_streams(operation)) {
    if (operation.extras.output_stream == -1 || group_.rank() != call.peer) return;
    Transfer& push = operation.send.transfer;
    push = {.owner = &operation,
            .peer = call.peer,
            .tag = operation.extras.output_stream,
            .data = chunk_.output,
            .bytes = chunk_.count * chunk_.element_bytes};
    group_.post_send(push, Channel::stream);
    return;
  }
  if (!has_result(whole, group_.rank())) return;
  Window window(operation.site.output().device);
  const std::size_t outputs = has_output_blocks(call.kind) ? group_.size() : 1;
  for (std::size_t block = 0; block < outputs; ++block) {
    float* target = static_cast<float*>(whole.output) + block * whole.count + done_;
    window.write(target, chunk_.count * sizeof(float), [&](void* floats) {
      widen(group_.kernels(), static_cast<stretto_type>(call.wire),
            offset_by(chunk_.output, block * chunk_.count * sizeof(f16)), floats, chunk_.count);
    });
  }
}

void CollectiveQueue::cancel() {
  if (timeline_ != nullptr) timeline_->flush();
  router_.cancel(!is_team_spared_);
  queue_ = {};
}

std::optional<stretto_signature> CollectiveQueue::find(std::uint32_t call) const {
  const Operation* found = queue_.find(
      [call](const Operation& operation) { return operation.collective.signature.call == call; });
  return found != nullptr ? std::optional(found->collective.signature) : std::nullopt;
}

}  // namespace stretto::detail
