#include "collectives/engines/stream_engine.hpp"

namespace stretto::detail {

bool StreamEngine::is_transferring() const {
  const Lock lock = messenger_.fabric().lock();
  return pending != 0;
}

stretto_result StreamEngine::advance(Work& work) {
  const Collective& call = work.collective;
  const std::size_t bytes = call.count * call.element_bytes;
  const int rank = messenger_.monitor().members().rank();
  const bool pushes = work.output_stream != -1 && rank == call.signature.root;
  if (phase_ == Phase::idle) {
    if (work.locations != nullptr) work.locations->shadows().fetch();
    transfer_ = {this, any_source, work.input_stream, operand_.reserve(bytes), bytes};
    const Lock lock = messenger_.fabric().lock();
    messenger_.streams().pull(transfer_);
    phase_ = Phase::pulling;
    return STRETTO_ADVANCED;
  }
  if (is_transferring()) return STRETTO_STALLED;
  if (phase_ == Phase::pulling) {
    Work plain = work;
    plain.input_stream = plain.output_stream = -1;
    plain.collective.input = operand_.data();
    if (pushes) plain.collective.output = operand_.data();
    reduction_.begin(planner_, plain);
    phase_ = Phase::reducing;
  }
  if (phase_ == Phase::reducing) {
    if (const stretto_result result = reduction_.advance(work); result != STRETTO_DONE)
      return result;
    phase_ = Phase::pushing;
    if (!pushes) return STRETTO_ADVANCED;
    transfer_ = {this, rank, work.output_stream, operand_.data(), bytes};
    const Lock lock = messenger_.fabric().lock();
    messenger_.post_send(transfer_, {.channel = Channel::stream, .signature = {}});
    return STRETTO_ADVANCED;
  }
  work.algorithm = reduction_.work().algorithm;
  cancel();
  return STRETTO_DONE;
}

void StreamEngine::cancel() {
  {
    const Lock lock = messenger_.fabric().lock();
    messenger_.cancel(transfer_);
  }
  operand_ = BounceBuffer();
  phase_ = Phase::idle;
}

}  // namespace stretto::detail
