#include "collectives/runtime/collective_queue.hpp"

#include "collectives/runtime/exceptions.hpp"
#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"

namespace stretto::detail {
namespace {

bool uses_streams(const Operation& operation) { return operation.extras.input_stream != -1; }
bool is_adapted(const Operation& operation) {
  return is_compressed(operation.call) || uses_streams(operation);
}

}  // namespace

CollectiveQueue::~CollectiveQueue() {
  if (team_ != nullptr) team_link_->table().team_close(team_);
}

void CollectiveQueue::adopt_team(Link& link, void* team) {
  team_link_ = &link;
  team_ = team;
  team_run_ = link.table().team_run;
  if (team_ != nullptr && group_.has_failed()) link.table().team_abort(team_);
}

void CollectiveQueue::push(Operation& operation) {
  queue_.push(&operation);
  length_.store(length_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

bool CollectiveQueue::advance() {
  bool advanced = false;
  while (Operation* operation = queue_.front()) {
    const stretto_result result = advance(*operation);
    if (result == STRETTO_STALLED || group_.has_failed()) break;
    advanced = true;
    ++operation->activity;
    if (result != STRETTO_DONE) break;
    queue_.pop();
    stage_ = Stage::fill;
    done_ = 0;
    length_.store(length_.load(std::memory_order_relaxed) - 1, std::memory_order_release);
    group_.finish(*operation);
  }
  return advanced;
}

stretto_result CollectiveQueue::advance(Operation& operation) {
  if (!is_adapted(operation)) return run(operation, operation.collective);
  if (stage_ == Stage::fill) {
    fill(operation);
    stage_ = Stage::filling;
  }
  if (stage_ < Stage::drain) {
    if (stage_ == Stage::filling && operation.pending != 0) return STRETTO_STALLED;
    if (const stretto_result result = run(operation, chunk_); result != STRETTO_DONE) return result;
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

stretto_result CollectiveQueue::run(Operation& operation, const Collective& collective) {
  stretto_result result = STRETTO_DECLINED;
  if (stage_ != Stage::schedule) {
    stage_ = Stage::team;
    if (team_ != nullptr) result = run_on_team(collective);
    if (result == STRETTO_DECLINED) {
      stage_ = Stage::schedule;
      executor_.start(operation, collective);
    }
  }
  if (stage_ == Stage::schedule) {
    result = executor_.advance(operation, collective);
    if (result == STRETTO_DONE) {
      algorithm_.store(executor_.algorithm(), std::memory_order_relaxed);
      group_.check_unclaimed(collective.signature,
                             done_ + collective.count >= operation.collective.count);
    }
  }
  if (result >= STRETTO_FAILED) report_failure(result, operation, collective);
  return result;
}

void CollectiveQueue::report_failure(stretto_result result, Operation& operation,
                                     const Collective& collective) {
  const std::string call = describe_call(collective.signature);
  if (collective.exception) {
    operation.error = std::exchange(collective.exception, nullptr);
    group_.fail(ErrorCode::aborted, fmt::format("the operator of {} threw on rank {}: {}", call,
                                                group_.rank(), as_error(operation.error).what()));
  } else if (result == STRETTO_DIFFERS) {
    group_.fail(ErrorCode::mismatch,
                describe_mismatch(group_.rank(), report_.ours, report_.peer, report_.theirs));
  } else if (result == STRETTO_REVOKED) {
    group_.await_reason();
  } else {
    group_.fail(ErrorCode::system, fmt::format("{} failed on rank {}: {}", call, group_.rank(),
                                               team_link_->explanation()));
  }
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
  for (std::size_t block = 0; block < inputs; ++block) {
    narrow(group_.kernels(), wire,
           static_cast<const float*>(whole.input) + block * whole.count + done_,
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
  const bool is_source = call.kind == STRETTO_BCAST && group_.rank() == call.peer;
  const bool has_no_result = call.kind == STRETTO_EXCLUSIVE_SCAN && group_.rank() == 0;
  if (whole.output == nullptr || is_source || has_no_result) return;
  const std::size_t outputs = has_output_blocks(call.kind) ? group_.size() : 1;
  for (std::size_t block = 0; block < outputs; ++block) {
    widen(group_.kernels(), static_cast<stretto_type>(call.wire),
          offset_by(chunk_.output, block * chunk_.count * sizeof(f16)),
          static_cast<float*>(whole.output) + block * whole.count + done_, chunk_.count);
  }
}

void CollectiveQueue::cancel() {
  if (team_ != nullptr && !is_team_spared_) team_link_->table().team_abort(team_);
  executor_.cancel();
  queue_ = {};
}

std::optional<stretto_signature> CollectiveQueue::find(std::uint32_t call) const {
  const Operation* found = queue_.find(
      [call](const Operation& operation) { return operation.collective.signature.call == call; });
  return found != nullptr ? std::optional(found->collective.signature) : std::nullopt;
}

void CollectiveQueue::list_awaited(std::vector<int>& ranks) const {
  if (stage_ == Stage::schedule) executor_.list_awaited(ranks);
  for (int rank = 0; stage_ == Stage::team && rank < group_.size(); ++rank) {
    if (team_link_->table().team_awaits(team_, rank) != 0) ranks.push_back(rank);
  }
}

}  // namespace stretto::detail
