#include "collectives/engines/stage_runner.hpp"

#include <numeric>

#include "collectives/engines/stage_signature.hpp"

namespace stretto::detail {
namespace {

bool divides(const Collective& call) { return call.reduction.op().builtin.code == STRETTO_AVERAGE; }
bool rounds(const Collective& call) { return call.partial_bytes != call.element_bytes; }
stretto_type type_in_buffers(const Collective& call) {
  return static_cast<stretto_type>(call.signature.wire);
}

/// The same call on partial results, which it leaves unfinished.
Collective on_partial_results(const Collective& call) {
  if (!divides(call) && !rounds(call)) return call;
  const auto type = static_cast<std::uint8_t>(accumulator_of(type_in_buffers(call)));
  const Operator op = divides(call) ? sum : call.reduction.op().builtin;
  Collective partial({.kind = call.signature.kind,
                      .type = type,
                      .wire = type,
                      .element_bytes = static_cast<std::uint32_t>(call.partial_bytes),
                      .op = {op}},
                     call.count, 1);
  partial.signature = with_arithmetic(call.signature, type, static_cast<std::uint8_t>(op.code));
  partial.algorithm = call.algorithm;
  return partial;
}

/// The kernels divide only as they add, so this adds the zero that changes no number.
template <class Zero>
void divide_sums(const Collective& call, const std::byte* sums, std::byte* results,
                 std::size_t count, Zero zero) {
  std::array<Zero, Reduction::block_bytes / sizeof(Zero)> zeros{};
  zeros.fill(zero);
  const Pieces pieces(count, sizeof zeros / call.partial_bytes);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const auto [first, length] = pieces[index];
    const std::array<const void*, 2> sources{sums + first * call.partial_bytes, zeros.data()};
    void* target = results + first * call.element_bytes;
    call.reduction.apply({sources, 3}, {{&target, 1}}, length);
  }
}

void finish_results(const Collective& call, const std::byte* partials, std::byte* results,
                    std::size_t count) {
  const stretto_type type = type_in_buffers(call);
  if (!divides(call)) {
    return rounds(call) ? narrow(best_kernels(), type, partials, results, count)
                        : copy_bytes(results, partials, count * call.element_bytes);
  }
  switch (accumulator_of(type)) {
    case STRETTO_F32:
    case STRETTO_COMPLEX_F32: return divide_sums(call, partials, results, count, -0.0F);
    case STRETTO_F64:
    case STRETTO_COMPLEX_F64: return divide_sums(call, partials, results, count, -0.0);
    default: return divide_sums(call, partials, results, count, 0);
  }
}

/// Null for a buffer of one block.
const stretto_block* show_blocks(const std::vector<Block>& blocks, bool has_one_for_each,
                                 std::vector<stretto_block>& shown) {
  if (blocks.empty() || !has_one_for_each) return nullptr;
  shown.clear();
  for (const Block& block : blocks) shown.push_back({block.offset, block.count});
  return shown.data();
}

}  // namespace

std::byte* StageRunner::locate(const Collective& whole, const std::optional<Region>& region) const {
  if (!region) return nullptr;
  if (region->area == Area::scratch) return offset_by(static_cast<void*>(scratch_), region->offset);
  // A stage only reads the input.
  void* buffer = region->area == Area::input ? const_cast<void*>(whole.input) : whole.output;
  return buffer != nullptr ? offset_by(buffer, region->at(first_).offset) : nullptr;
}

void StageRunner::open(const Collective& whole, Stage& stage) {
  if (stage.does == Stage::Does::finish)
    return finish_results(whole, locate(whole, stage.from), locate(whole, stage.to), stage.count);
  if (stage.does == Stage::Does::call) {
    open_call(whole, stage);
    state_ = State::in_team;
    if (level_.team == nullptr) walk_instead(whole, stage);
    return;
  }
  const auto element_bytes = static_cast<std::uint32_t>(whole.element_bytes);
  work_.collective = whole;
  work_.collective.input = locate(whole, Region{0, element_bytes, Area::input});
  work_.collective.output = locate(whole, Region{0, element_bytes, Area::output});
  walker_.begin(stage.steps, scratch_);
  state_ = State::walking;
}

void StageRunner::open_call(const Collective& whole, const Stage& stage) {
  const Kind& kind = kind_of(stage.call.kind);
  Collective& call = work_.collective;
  call = kind.has(Kind::reduces) ? on_partial_results(whole) : whole;
  call.signature = as_stage(call.signature, stage.call.kind, stage.call.root);
  call.input = locate(whole, stage.from);
  call.output = locate(whole, stage.to);
  call.count = stage.count;
  call.element_bytes = stage.call.stored_bytes;
  call.input_blocks =
      show_blocks(stage.call.input_blocks, kind.has(Kind::blocks_in), input_blocks_);
  call.output_blocks =
      show_blocks(stage.call.output_blocks, kind.has(Kind::blocks_out), output_blocks_);
}

void StageRunner::walk_instead(const Collective& whole, Stage& stage) {
  if (stage.steps.steps.empty()) {
    std::vector<int> hosts(level_.ranks.size());  // one link joins them, and nothing faster
    std::iota(hosts.begin(), hosts.end(), 0);
    const Placement placement(hosts);
    const Problem problem{placement, stage.call, level_.link};
    const auto position = std::ranges::find(level_.ranks, rank_) - level_.ranks.begin();
    stage.steps = build_schedule(select_algorithm(problem), problem, static_cast<int>(position));
    for (Step& step : stage.steps.steps) step.peer = level_.ranks[step.peer];
  }
  work_.collective.signature = whole.signature;
  walker_.begin(stage.steps, own_scratch_.borrow(stage.steps.scratch_bytes));
  state_ = State::walking;
}

stretto_result StageRunner::advance(const Work& whole) {
  work_.patience = whole.patience;
  for (bool advanced = false; is_running(); advanced = true) {
    Stage& stage = stages_.front();
    if (state_ == State::between_stages) open(whole.collective, stage);
    stretto_result result = STRETTO_DONE;
    if (state_ == State::in_team) {
      result = level_.team->advance(work_);
      if (result == STRETTO_DECLINED) walk_instead(whole.collective, stage);
    }
    if (state_ == State::walking) result = walker_.advance(work_);
    if (result != STRETTO_DONE)
      return advanced && result == STRETTO_STALLED ? STRETTO_ADVANCED : result;
    own_scratch_.give_back();
    state_ = State::between_stages;
    stages_ = stages_.subspan(1);
  }
  return STRETTO_DONE;
}

void StageRunner::list_awaited(std::vector<int>& ranks) const {
  if (state_ == State::in_team) level_.team->list_awaited(ranks);
  if (state_ == State::walking) walker_.list_awaited(ranks);
}

// A team that holds none of this rank's buffers is left alone, so that its other members may still
// finish their call. They hear of the failure by a notice.
void StageRunner::cancel() {
  if (state_ == State::in_team) level_.team->cancel();
  walker_.cancel();
  own_scratch_ = {};
  state_ = State::between_stages;
  stages_ = {};
}

}  // namespace stretto::detail
