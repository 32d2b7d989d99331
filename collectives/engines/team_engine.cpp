#include "collectives/engines/team_engine.hpp"

#include <algorithm>

#include "collectives/call/descriptions.hpp"
#include "collectives/devices/bounce_buffer.hpp"
#include "collectives/engines/stage_signature.hpp"

namespace stretto::detail {

TeamEngine::OnGpu::OnGpu(const Collective& plain, Devices its_devices, int its_rank)
    : Collective(plain), devices(its_devices), rank(its_rank) {
  copy = [](const stretto_collective* self, void* to, const void* from, std::size_t bytes) {
    const Devices both = static_cast<const OnGpu*>(self)->devices;
    return as_callback(
        [&] { BounceBuffer(std::max(both.input, both.output)).copy(to, from, bytes); });
  };
  reduce = [](const stretto_collective* self, const void* const* sources, std::size_t source_count,
              void* const* targets, std::size_t /*target_count*/, std::size_t elements,
              std::size_t /*streaming*/) {
    const auto& call = *static_cast<const OnGpu*>(self);
    return as_callback([&] {
      const std::size_t bytes = elements * call.element_bytes;
      std::vector<const void*> on_host_side(sources, sources + source_count);
      BounceBuffer own(call.devices.input);
      on_host_side[call.rank] = own.read(sources[call.rank], bytes);
      BounceBuffer(call.devices.output).write(targets[0], bytes, [&](void* result) {
        apply_operator(call.reduction, {on_host_side}, {{&result, 1}}, elements);
      });
    });
  };
}

TeamEngine::TeamEngine(Link& link, const stretto_roster& roster, std::span<const int> peers)
    : link_(link), table_(link.table()), rank_(roster.rank), size_(roster.size) {
  if (table_.team_open(link.endpoint(), &roster, peers.data(), &team_) != STRETTO_DONE)
    throw Error(ErrorCode::system, link.explanation());
}

stretto_team_routine TeamEngine::prepare(const Collective& collective) const {
  if (table_.team_prepare != nullptr) return table_.team_prepare(team_, &collective);
  return collective.kind().has(Kind::variable) ? nullptr : table_.team_run;
}

stretto_signature TeamEngine::call_of(const stretto_signature& signature) const {
  return history_ != nullptr ? whole_of_stage(signature, history_->last()) : signature;
}

std::string TeamEngine::describe(const stretto_report& report) const {
  return describe_mismatch(rank_of(rank_), call_of(report.ours), rank_of(report.peer),
                           call_of(report.theirs));
}

stretto_result TeamEngine::interpret(stretto_result result, Work& work) {
  if (result == STRETTO_DONE && report_.algorithm != nullptr) work.algorithm = report_.algorithm;
  if (result == STRETTO_DIFFERS) throw CallFailure(ErrorCode::mismatch, describe(report_));
  if (result != STRETTO_FAILED) return result;
  if (const std::exception_ptr cause = std::exchange(caught_in_callback(), nullptr))
    std::rethrow_exception(cause);
  throw CallFailure(
      ErrorCode::system,
      fmt::format("{} failed on rank {}: {}", describe_call(call_of(work.collective.signature)),
                  rank_of(rank_), link_.explanation()));
}

stretto_result TeamEngine::meet(Work& work, const stretto_meeting& meeting) {
  return interpret(table_.team_meet(team_, &work.collective, &meeting, &report_), work);
}

stretto_result TeamEngine::advance(Work& work) {
  if (routine_ == nullptr && !work.skips_team) routine_ = prepare(work.collective);
  if (routine_ == nullptr) return STRETTO_DECLINED;
  stretto_result result = work.devices.any()
                              ? run(routine_, OnGpu(work.collective, work.devices, rank_))
                              : run(routine_, work.collective);
  for (unsigned polls = 0;
       result == STRETTO_STALLED && polls < work.patience && !work.devices.any(); ++polls) {
    cpu_relax();
    result = run(routine_, work.collective);
  }
  if (result == STRETTO_DONE || result == STRETTO_DECLINED) routine_ = nullptr;
  return interpret(result, work);
}

void TeamEngine::list_awaited(std::vector<int>& ranks) const {
  for (int member = 0; member < size_; ++member) {
    if (table_.team_awaits(team_, member) != 0) ranks.push_back(rank_of(member));
  }
}

std::optional<std::string> TeamEngine::find_mismatch_with(int rank) const {
  const int member =
      ranks_.empty() ? rank : static_cast<int>(std::ranges::find(ranks_, rank) - ranks_.begin());
  stretto_report report{};
  if (table_.team_compare == nullptr || member == size_ ||
      table_.team_compare(team_, member, &report) != STRETTO_DIFFERS)
    return std::nullopt;
  return describe(report);
}

std::optional<std::string> TeamEngine::leave() {
  stretto_report report{};
  if (table_.team_leave == nullptr || table_.team_leave(team_, &report) != STRETTO_DIFFERS)
    return std::nullopt;
  return describe(report);
}

}  // namespace stretto::detail
