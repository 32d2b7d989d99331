#include "collectives/engines/schedule_engine.hpp"

namespace stretto::detail {
namespace {

void copy_blocks(const stretto_block* blocks, bool has_own_block_only, int size, std::size_t count,
                 std::vector<Block>& copy) {
  copy.clear();
  if (has_own_block_only) copy.push_back({0, count});
  for (int rank = 0; blocks != nullptr && rank < size; ++rank)
    copy.push_back({blocks[rank].offset, blocks[rank].count});
}

}  // namespace

void ScheduleEngine::begin(const Work& work) {
  const Collective& call = work.collective;
  const Kind& kind = call.kind();
  const bool is_variable = kind.has(Kind::variable);
  shape_.kind = static_cast<stretto_kind>(call.signature.kind);
  shape_.count = is_variable ? 0 : call.count;
  shape_.root = call.signature.root;
  shape_.stored_bytes = static_cast<std::uint32_t>(call.element_bytes);
  shape_.partial_bytes = static_cast<std::uint32_t>(call.partial_bytes);
  shape_.any_order =
      order_ == Order::any && operator_of(call.signature.op).has(OperatorRow::commutes);
  shape_.in_place =
      kind.has(Kind::blocks_in) && kind.has(Kind::blocks_out) && call.input == call.output;
  const int size = messenger_.monitor().members().size();
  copy_blocks(call.input_blocks, is_variable && !kind.has(Kind::blocks_in), size, call.count,
              shape_.input_blocks);
  copy_blocks(call.output_blocks, is_variable && !kind.has(Kind::blocks_out), size, call.count,
              shape_.output_blocks);
  const Schedule& schedule = planner_.schedule_for(shape_, call.algorithm);
  walker_.begin(schedule, scratch_.borrow(schedule.scratch_bytes));
  schedule_ = &schedule;
}

stretto_result ScheduleEngine::advance(Work& work) {
  if (schedule_ == nullptr) begin(work);
  const stretto_result result = walker_.advance(work);
  if (result != STRETTO_DONE) return result;
  work.algorithm = std::exchange(schedule_, nullptr)->algorithm;
  scratch_.give_back();
  return STRETTO_DONE;
}

void ScheduleEngine::cancel() {
  walker_.cancel();
  schedule_ = nullptr;
  scratch_ = {};
}

}  // namespace stretto::detail
