#include "collectives/engines/level_engine.hpp"

namespace stretto::detail {
namespace {

LinkModel model_of(const Link& link) {
  return {link.table().latency_seconds, link.table().bytes_per_second};
}

/// Whether every order gives the same bits.
bool is_associative(const Collective& call) {
  const std::uint8_t type = call.signature.wire;
  if (type == STRETTO_OPAQUE || is_compound(type)) return false;
  const stretto_type accumulator = accumulator_of(static_cast<stretto_type>(type));
  return (accumulator != STRETTO_F32 && accumulator != STRETTO_F64) ||
         call.signature.op == STRETTO_MIN || call.signature.op == STRETTO_MAX;
}

Shape shape_on_levels(const Collective& call, Order order) {
  // With nothing to move, ranks still meet, so that one with another count is noticed.
  if (call.count == 0) return {};
  const bool may_reorder = call.kind().has(Kind::reduces) &&
                           operator_of(call.signature.op).has(OperatorRow::commutes) &&
                           (order == Order::any || is_associative(call));
  return {.kind = static_cast<stretto_kind>(call.signature.kind),
          .count = call.count,
          .root = call.kind().has_root() ? call.signature.root : 0,
          .stored_bytes = static_cast<std::uint32_t>(call.element_bytes),
          .partial_bytes = static_cast<std::uint32_t>(call.partial_bytes),
          .any_order = may_reorder};
}

}  // namespace

LevelEngine::LevelEngine(Messenger& messenger, const Placement& placement, Order order, Teams teams)
    : fabric_(messenger.fabric()),
      placement_(placement),
      rank_(messenger.monitor().members().rank()),
      order_(order),
      teams_(std::move(teams)),
      host_runner_(messenger),
      rail_runner_(messenger) {}

LevelPlan* LevelEngine::plan_for(const Collective& call) {
  if (call.kind().has(Kind::variable)) return nullptr;
  const Shape shape = shape_on_levels(call, order_);
  // The operands have been scaled by then, and the signature could not show that they were.
  const OperatorRow& op = operator_of(call.signature.op);
  const bool may_offload = runs_stages(*fabric_.remote()) && !op.has(OperatorRow::has_factor) &&
                           !op.has(OperatorRow::has_weight);
  const auto known = std::ranges::find_if(plans_, [&](const CachedPlan& cached) {
    return cached.shape == shape && cached.may_offload == may_offload;
  });
  if (known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
  } else {
    constexpr std::size_t most_plans = 64;
    if (plans_.size() == most_plans) plans_.pop_back();
    const Problem problem{placement_, shape, model_of(*fabric_.remote())};
    plans_.push_front({shape, may_offload, plan_levels(problem, may_offload, rank_)});
  }
  std::optional<LevelPlan>& plan = plans_.front().plan;
  return plan ? &*plan : nullptr;
}

void LevelEngine::begin(StageRunner& runner, std::vector<Stage> PieceStages::* stages,
                        const StageRunner::Level& level, std::size_t piece) {
  PieceStages& all = piece + 1 == plan_->pieces.size() ? plan_->last_piece : plan_->whole_piece;
  runner.begin(all.*stages, level, plan_->pieces[piece].first, scratch_of_piece_.at(piece % 2));
}

// The members of a team must make their calls in one order, so that does not depend on the network.
stretto_result LevelEngine::advance_on_host(const Work& work) {
  const bool goes_up = up_ < std::min(down_ + 2, plan_->pieces.size());
  if (!host_runner_.is_running()) {
    if (!goes_up && down_ == across_) return STRETTO_STALLED;
    begin(host_runner_, goes_up ? &PieceStages::up : &PieceStages::down,
          {teams_.on_host.get(), placement_.ranks_on(placement_.host_of(rank_)),
           model_of(*fabric_.local())},
          goes_up ? up_ : down_);
  }
  const stretto_result result = host_runner_.advance(work);
  if (result == STRETTO_DONE) ++(goes_up ? up_ : down_);
  return result;
}

stretto_result LevelEngine::advance_across(const Work& work) {
  if (!rail_runner_.is_running()) {
    if (across_ == up_) return STRETTO_STALLED;
    begin(
        rail_runner_, &PieceStages::across,
        {plan_->is_offloaded ? teams_.between_hosts.get() : nullptr, plan_->rail, plan_->rail_link},
        across_);
  }
  const stretto_result result = rail_runner_.advance(work);
  if (result == STRETTO_DONE) ++across_;
  return result;
}

stretto_result LevelEngine::advance(Work& work) {
  if (plan_ == nullptr) {
    LevelPlan* plan = plan_for(work.collective);
    if (plan == nullptr) return STRETTO_DECLINED;
    const std::size_t each =
        std::max(plan->whole_piece.scratch_bytes, plan->last_piece.scratch_bytes);
    const std::size_t second = plan->pieces.size() > 1 ? each : 0;
    std::byte* scratch = scratch_.borrow(each + second);
    scratch_of_piece_ = {scratch, scratch + second};
    up_ = across_ = down_ = 0;
    plan_ = plan;
  }
  for (bool advanced = false; down_ < plan_->pieces.size(); advanced = true) {
    const std::array results{advance_on_host(work), advance_across(work)};
    const auto has = [&](stretto_result result) {
      return std::ranges::count(results, result) != 0;
    };
    if (has(STRETTO_REVOKED)) return STRETTO_REVOKED;
    if (!has(STRETTO_DONE))
      return advanced || has(STRETTO_ADVANCED) ? STRETTO_ADVANCED : STRETTO_STALLED;
  }
  work.algorithm = std::exchange(plan_, nullptr)->algorithm;
  scratch_.give_back();
  return STRETTO_DONE;
}

void LevelEngine::list_awaited(std::vector<int>& ranks) const {
  host_runner_.list_awaited(ranks);
  rail_runner_.list_awaited(ranks);
}

void LevelEngine::cancel() {
  host_runner_.cancel();
  rail_runner_.cancel();
  plan_ = nullptr;
  scratch_ = {};
}

std::optional<std::string> LevelEngine::find_mismatch_with(int rank) const {
  const bool is_neighbour = placement_.host_of(rank) == placement_.host_of(rank_);
  const TeamEngine* team = (is_neighbour ? teams_.on_host : teams_.between_hosts).get();
  return team != nullptr ? team->find_mismatch_with(rank) : std::nullopt;
}

}  // namespace stretto::detail
