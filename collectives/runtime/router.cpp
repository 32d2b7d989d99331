#include "collectives/runtime/router.hpp"

#include <algorithm>

#include "collectives/runtime/exceptions.hpp"
#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"

namespace stretto::detail {

Router::~Router() {
  if (team_ != nullptr) team_link_->table().team_close(team_);
}

void Router::adopt_team(Link& link, void* team) {
  team_link_ = &link;
  team_ = team;
  card_ = link.card();
  team_run_ = link.table().team_run;
  if (team_ != nullptr && group_.has_failed()) link.table().team_abort(team_);
}

stretto_result Router::advance(Operation& operation, const Collective& collective,
                               Devices devices) {
  if (route_ == Route::undecided) route_ = choose(operation, collective, devices);
  stretto_result result = STRETTO_STALLED;
  if (route_ == Route::fusing) {
    result = fuse(operation, collective);
    if (result == STRETTO_DECLINED) route_ = choose_unfused(collective, devices);
  }
  if (route_ == Route::asking) {
    result = ask(operation);
    if (result == STRETTO_DONE) {
      const bool is_anyone_staging = std::count(answers_.begin(), answers_.end(), 1) != 0;
      if (is_anyone_staging) operation.card_buffers.fetch();
      route_ = is_anyone_staging ? stage(collective, devices) : Route::plain;
    }
  }
  if (route_ == Route::staged) {
    result = run(operation, staging_->piece());
    if (result == STRETTO_DONE && staging_->advance()) result = STRETTO_ADVANCED;
  }
  if (route_ == Route::plain) result = run(operation, collective, devices);
  if (result == STRETTO_DONE) {
    route_ = Route::undecided;
    staging_.reset();
  }
  return result;
}

Router::Route Router::choose(const Operation& operation, const Collective& collective,
                             Devices devices) {
  // Ranks do not know each other's lengths in a _v form, so its schedule stages step by step.
  if (is_variable(collective.signature.kind) || collective.count == 0) return Route::plain;
  const bool can_meet = has_team() ? team_link_->table().team_meet != nullptr
                                   : group_.size() == 1 && group_.settings().algorithm == "auto";
  if (devices.any() && can_meet) {
    if (fusion_ == nullptr) {
      fusion_ = std::make_unique<Fusion>(group_.rank(), group_.size());
    }
    if (fusion_->begin(collective, operation.site, operation.call.op.builtin.factor))
      return Route::fusing;
  }
  return choose_unfused(collective, devices);
}

Router::Route Router::choose_unfused(const Collective& collective, Devices devices) {
  if (!is_long(collective, group_.size()))
    return devices.any() ? stage(collective, devices) : Route::plain;
  answers_.assign(group_.size(), static_cast<std::uint8_t>(devices.any()));
  prepare_question(collective, std::span(answers_));
  return Route::asking;
}

void Router::prepare_question(const Collective& collective, std::span<std::byte> answers,
                              std::size_t bytes_each) {
  const std::span own = answers.subspan(group_.rank() * bytes_each, bytes_each);
  question_ = Collective(make_call(STRETTO_ALL_GATHER, own, answers), group_.rank(), group_.size(),
                         group_.kernels());
  question_.signature = as_question(collective.signature);
}

Router::Route Router::stage(const Collective& collective, Devices devices) {
  staging_.emplace(collective, devices, group_.rank(), group_.size());
  return Route::staged;
}

stretto_result Router::fuse(Operation& operation, const Collective& collective) {
  engine_ = has_team() ? Engine::team : Engine::none;
  stretto_result result =
      has_team() ? team_link_->table().team_meet(team_, &collective, &fusion_->meeting(), &report_)
                 : fusion_->meet_alone();
  if (result == STRETTO_DONE && fusion_->needs_another_meeting()) result = STRETTO_ADVANCED;
  if (result == STRETTO_DONE || result == STRETTO_DECLINED) engine_ = Engine::none;
  if (result == STRETTO_DONE) algorithm_.store("fused", std::memory_order_relaxed);
  if (result >= STRETTO_FAILED && result != STRETTO_DECLINED) {
    fusion_->rethrow_error();
    report_failure(result, operation, collective);
  }
  return result;
}

bool Router::takes_from_card(const Operation& operation) const {
  return card_ != nullptr && is_collective(operation.call) && operation.call.extras == nullptr &&
         !operation.site.has_gpu() && operation.card_buffers.are_on(*card_);
}

stretto_result Router::run_on_card(const Operation& operation) {
  CardOperands operands = operation.card_buffers.operands();
  operands.is_on_gpu = operation.site.devices().any() && is_compressed(operation.call);
  const stretto_result result = card_->run(team_, operation.collective, operands, report_);
  if (result == STRETTO_DONE) algorithm_.store(report_.algorithm, std::memory_order_relaxed);
  return result;
}

stretto_result Router::offer_to_card(Operation& operation) {
  if (card_ == nullptr) return STRETTO_DECLINED;
  engine_ = Engine::team;
  const stretto_result result = run_on_card(operation);
  if (result == STRETTO_DONE || result == STRETTO_DECLINED) {
    engine_ = Engine::none;
  } else if (result >= STRETTO_FAILED) {
    report_failure(result, operation, operation.collective);
  }
  return result;
}

stretto_result Router::run(Operation& operation, const Collective& collective, Devices devices) {
  stretto_result result = STRETTO_DECLINED;
  if (engine_ != Engine::schedule) {
    engine_ = Engine::team;
    if (has_team() && !std::exchange(skips_team_, false)) {
      const bool is_whole = &collective == &operation.collective;
      result = card_ != nullptr && is_whole ? run_on_card(operation) : run_on_team(collective);
    }
    if (result == STRETTO_DECLINED) {
      operation.card_buffers.fetch();
      engine_ = Engine::schedule;
      executor_.start(operation, collective, devices);
    }
  }
  if (engine_ == Engine::schedule) {
    result = executor_.advance(operation, collective);
    if (result == STRETTO_DONE) algorithm_.store(executor_.algorithm(), std::memory_order_relaxed);
    has_run_schedule_ = true;
  }
  if (result == STRETTO_DONE) engine_ = Engine::none;
  if (result >= STRETTO_FAILED) report_failure(result, operation, collective);
  return result;
}

void Router::report_failure(stretto_result result, Operation& operation,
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

void Router::cancel(bool revokes_team) {
  if (has_team() && revokes_team) team_link_->table().team_abort(team_);
  executor_.cancel();
  staging_.reset();
  fusion_.reset();
}

void Router::list_awaited(std::vector<int>& ranks) const {
  if (engine_ == Engine::schedule) executor_.list_awaited(ranks);
  for (int rank = 0; engine_ == Engine::team && rank < group_.size(); ++rank) {
    if (team_link_->table().team_awaits(team_, rank) != 0) ranks.push_back(rank);
  }
}

}  // namespace stretto::detail
