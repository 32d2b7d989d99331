#include "collectives/engines/card_engine.hpp"

namespace stretto::detail {
namespace {

bool try_on_card(const Call& call, Shadows& shadows, CardDriver* card, Order order,
                 const Timeout& timeout) {
  const CardOperands operands = shadows.operands();
  const CardSlice& input = operands.input;
  const CardSlice& output = operands.output;
  const std::size_t bytes = call.output_count * call.element_bytes;
  if (is(call, Verb::copy) && !(input && output)) {
    if (input) input.memory->read(input.offset, call.output, bytes);
    if (output) output.memory->write(output.offset, call.input, bytes);
    return true;
  }
  if (card == nullptr || !input || !output || !shadows.are_on(*card)) return false;
  if (is(call, Verb::copy)) {
    card->copy(operands, bytes, timeout.seconds());
    return true;
  }
  stretto_signature what{};
  what.count = call.output_count;
  what.type = call.type;
  what.op = call.op.builtin.code;
  return operands.right && card->combine(operands, what, order == Order::any, timeout.seconds());
}

}  // namespace

CardDriver* card_of(const Fabric& fabric) {
  const Link* link = fabric.remote();
  return link != nullptr ? static_cast<CardDriver*>(link->extension(card_extension)) : nullptr;
}

stretto_result CardEngine::advance(Work& work) {
  Shadows none;
  Shadows& shadows = work.locations != nullptr ? work.locations->shadows() : none;
  if (team_ != nullptr && !work.skips_team && !work.collective.kind().has(Kind::variable)) {
    if (work.devices.any() || !shadows.are_on(*card_)) shadows.fetch();
    CardOperands operands = shadows.operands();
    operands.is_on_gpu = work.devices.any();  // on which the card votes against the call
    const stretto_result result = team_->interpret(
        card_->run(team_->team(), work.collective, operands, team_->report()), work);
    if (result != STRETTO_DECLINED) return result;
    work.skips_team = true;
  }
  shadows.fetch();
  return STRETTO_DECLINED;
}

bool run_on_card(const Call& call, Locations& locations, CardDriver* card, Order order,
                 const Timeout& timeout) {
  Shadows& shadows = locations.shadows();
  if (shadows.any() && !locations.has_gpu() && try_on_card(call, shadows, card, order, timeout))
    return true;
  shadows.fetch();
  return false;
}

}  // namespace stretto::detail
