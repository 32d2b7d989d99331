#include "collectives/plan/selector.hpp"

#include <algorithm>

#include "collectives/engines/card_engine.hpp"
#include "collectives/engines/fused_engine.hpp"
#include "collectives/engines/level_engine.hpp"
#include "collectives/engines/piece_engine.hpp"
#include "collectives/engines/schedule_engine.hpp"
#include "collectives/engines/stage_signature.hpp"
#include "collectives/engines/stream_engine.hpp"
#include "collectives/engines/weight_engine.hpp"
#include "support/message_advice.hpp"

namespace stretto::detail {
namespace {

Placement place(const Membership& members, const Fabric& fabric) {
  std::vector<int> hosts = members.peers();
  for (int& peer : hosts) peer = fabric.host_of(peer);
  return Placement(hosts);
}

/// A reduction cuts a segment into a message for each rank at most.
std::size_t segment_bytes_on(const Link& link, const Shape& shape, int ranks) {
  const auto* advice = static_cast<const MessageAdvice*>(link.extension(message_advice_extension));
  if (advice == nullptr || !kind_of(shape.kind).has(Kind::reduces)) return default_segment_bytes;
  return std::min(ranks * advice->best_bytes, default_segment_bytes);
}

}  // namespace

Selector::Selector(Messenger& messenger, const Settings& settings)
    : messenger_(messenger),
      members_(messenger.monitor().members()),
      settings_(settings),
      placement_(place(members_, messenger.fabric())),
      link_(placement_.hosts() == 1 ? *messenger.fabric().local() : *messenger.fabric().remote()),
      transport_(link_.table().name) {
  if (placement_.has_two_levels())
    transport_ = fmt::format("{}+{}", messenger.fabric().local()->table().name, transport_);
}

bool Selector::wants_team() const {
  return members_.size() > 1 && !placement_.has_two_levels() &&
         link_.table().team_open != nullptr && allows_teams();
}

bool Selector::wants_levels() const {
  return placement_.has_two_levels() && allows_teams() && members_.size() <= most_ranks_of_stages &&
         (runs_stages(*messenger_.fabric().local()) || runs_stages(link_));
}

std::unique_ptr<Engine> Selector::open_levels(const AmongRanks& among) const {
  Link& local = *messenger_.fabric().local();
  const auto open_team = [&](Link& link, const Peers& level) {
    std::unique_ptr<TeamEngine> team;
    if (level.me < 0 || level.size() == 1 || !runs_stages(link)) return team;
    among(level.ranks, [&](const stretto_roster& roster) {
      std::vector<int> peers;
      peers.reserve(level.ranks.size());
      for (const int rank : level.ranks) peers.push_back(members_[rank].peer);
      team = std::make_unique<TeamEngine>(link, roster, peers);
      team->serve_level(level.ranks, messenger_.monitor().history());
    });
    return team;
  };
  LevelEngine::Teams teams{open_team(local, placement_.neighbours(members_.rank())),
                           open_team(link_, placement_.leaders(members_.rank(), 0))};
  return std::make_unique<LevelEngine>(messenger_, placement_, settings_.order, std::move(teams));
}

std::optional<std::string> Selector::find_mismatch_with(int rank) const {
  if (team_ != nullptr) return team_->find_mismatch_with(rank);
  if (levels_ == nullptr) return std::nullopt;
  return static_cast<const LevelEngine&>(*levels_).find_mismatch_with(rank);
}

Selector::Choices Selector::make_choices(const stretto_roster& roster,
                                         const AmongRanks& among) const {
  Choices choices;
  if (wants_team()) choices.team = std::make_unique<TeamEngine>(link_, roster, members_.peers());
  if (wants_levels()) choices.levels = open_levels(among);
  if (settings_.names_team_algorithm)
    choices.preferences.prefer_always(settings_.algorithm.c_str());
  if (settings_.algorithm != "auto") return choices;
  for (const TuningRule& rule : settings_.tuning_rules) {
    // In any order, another algorithm might give other bits.
    const bool may_change_bits =
        settings_.order == Order::any && kind_of(rule.kind).has(Kind::reduces);
    if (rule.transport == transport_ && rule.ranks == members_.size() &&
        rule.hosts == placement_.hosts() && !may_change_bits) {
      choices.preferences.add(rule);
    }
  }
  return choices;
}

void Selector::adopt(Choices choices) noexcept {
  team_ = std::move(choices.team);
  levels_ = std::move(choices.levels);
  is_team_on_card_ = team_ != nullptr && link_.extension(card_extension) != nullptr;
  preferences_ = std::move(choices.preferences);
  schedules_.clear();
  schedule_.reset();
}

stretto_team_routine Selector::plan(Collective& collective, bool is_plain) const {
  const int size = members_.size();
  collective.algorithm = preferences_.of(collective.signature.kind, collective.larger_bytes(size));
  if (team_ == nullptr || !is_plain || collective.reduction.is_weighted() ||
      PieceEngine::is_long(collective, size))
    return nullptr;
  return team_->prepare(collective);
}

bool Selector::may_fuse(const Work& work) const {
  const bool can_meet =
      team_ != nullptr ? team_->can_meet() : members_.size() == 1 && settings_.algorithm == "auto";
  // In a _v form, a rank that has nothing to give or take must not keep the others from fusing.
  const bool may_stand_by = work.locations != nullptr && work.collective.kind().has(Kind::variable);
  return can_meet && (work.devices.any() || may_stand_by) &&
         FusedEngine::has_kernel(work.collective, members_.size());
}

Route Selector::route_for(const Work& work) {
  const int rank = members_.rank();
  const int size = members_.size();
  const Collective& call = work.collective;
  Route route;
  if (work.input_stream != -1) {
    route.add(provide<StreamEngine>(streams_, *this, messenger_));
    return route;
  }
  if (!work.is_piece) {
    if (is_team_on_card_ || (work.locations != nullptr && work.locations->shadows().any())) {
      route.add(provide<CardEngine>(card_, card_of(messenger_.fabric()),
                                    is_team_on_card_ ? team_.get() : nullptr));
    }
    if (may_fuse(work)) route.add(provide<FusedEngine>(fused_, *this, team_.get(), rank, size));
    // In a _v form ranks do not know each other's lengths, so they could not agree on pieces.
    const bool needs_host_copy = work.devices.any() && !call.kind().has(Kind::variable);
    if (work.is_compressed || needs_host_copy || PieceEngine::is_long(call, size))
      route.add(provide<PieceEngine>(pieces_, *this, rank, size));
  }
  if (call.reduction.is_weighted()) {
    route.add(provide<WeightEngine>(weights_, *this, rank, size));
    return route;
  }
  if (team_ != nullptr) route.add(*team_);
  // A tuning rule for two levels names a schedule.
  if (levels_ != nullptr && (call.algorithm == nullptr || settings_.names_team_algorithm))
    route.add(*levels_);
  route.add(provide<ScheduleEngine>(schedule_, *this, messenger_, settings_.order));
  return route;
}

const Schedule& Selector::schedule_for(const Shape& shape, const char* preferred) {
  const auto known = std::ranges::find_if(schedules_, [&](const CachedSchedule& cached) {
    return cached.shape == shape && cached.preferred == preferred;
  });
  if (known != schedules_.end()) {
    schedules_.splice(schedules_.begin(), schedules_, known);
    return schedules_.front().schedule;
  }
  constexpr std::size_t most_schedules = 64;
  if (schedules_.size() == most_schedules) schedules_.pop_back();
  const DefaultFloatMode mode;
  const Problem problem{placement_,
                        shape,
                        {link_.table().latency_seconds, link_.table().bytes_per_second},
                        segment_bytes_on(link_, shape, members_.size())};
  const Algorithm& algorithm =
      select_algorithm(problem, preferred != nullptr ? preferred : settings_.algorithm.c_str());
  schedules_.push_front({shape, preferred, build_schedule(algorithm, problem, members_.rank())});
  return schedules_.front().schedule;
}

// Those that pass on work come last, since the others may still be using their buffers.
void Selector::cancel_engines(bool revokes_team) {
  if (team_ != nullptr && revokes_team) team_->cancel();
  for (const auto* engine :
       {&levels_, &schedule_, &card_, &fused_, &weights_, &pieces_, &streams_}) {
    if (*engine != nullptr) (*engine)->cancel();
  }
}

}  // namespace stretto::detail
