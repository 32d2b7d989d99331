#include "transports/cclo/team.hpp"

#include <algorithm>

#include "support/signature.hpp"
#include "support/transport_table.hpp"
#include "transports/cclo/driver.hpp"

namespace stretto::detail::fpga {

Team::Team(Driver& driver, std::vector<int> members, int rank, bool any_order)
    : driver_(driver),
      peers_(std::move(members)),
      members_(peers_.size()),
      rank_(rank),
      any_order_(any_order) {}

void Team::receive(int peer, const Vote& vote) {
  if (vote.voter < 0 || vote.voter >= size() || peers_[vote.voter] != peer) {
    raise(ErrorCode::system, "rank {} sent a damaged vote", peer);
  }
  members_[vote.voter].votes.push_back(vote);
}

stretto_result Team::run(const stretto_collective& collective, const CardOperands& operands,
                         stretto_report& report) {
  if (has_withdrawn_) return STRETTO_STALLED;
  if (phase_ == Phase::idle) {
    const std::optional<OffloadRule> rule = rule_for(collective, size(), any_order_);
    if (!rule) return STRETTO_DECLINED;
    signature_ = collective.signature;
    offload_.emplace(driver_.engine(), driver_.round_memory(), *rule, collective, operands, rank_,
                     size());
    is_first_round_ = true;
    open_round(offload_->suits_engine(any_order_));
  }
  const std::size_t calls_before = next_call_;
  driver_.pump();
  if (phase_ == Phase::voting && !has_said_yes_) count_votes();
  if (phase_ == Phase::ended && offload_->unload()) {
    is_first_round_ = false;
    open_round(true);
    return STRETTO_ADVANCED;
  }
  if (phase_ == Phase::ended || phase_ == Phase::declined) {
    const bool has_run = phase_ == Phase::ended;
    close_round(Phase::idle);
    report.algorithm = engine_algorithm;
    return has_run ? STRETTO_DONE : STRETTO_DECLINED;
  }
  if (phase_ == Phase::differs) {
    report = {"", dissenter_, signature_, members_[dissenter_].votes.front().signature};
    return STRETTO_DIFFERS;
  }
  // Why a member has deserted is for the library to find out.
  return next_call_ != calls_before ? STRETTO_ADVANCED : STRETTO_STALLED;
}

void Team::open_round(bool is_willing) {
  calls_.clear();
  next_call_ = 0;
  // A yes from one that has withdrawn since still binds it, but it may be gone by now.
  const bool has_anyone_withdrawn = std::ranges::any_of(members_, has_withdrawn);
  has_said_yes_ = is_willing && !has_anyone_withdrawn && driver_.keep_engine_for(*this);
  if (has_said_yes_ && offload_) offload_->load(calls_);
  announce(has_said_yes_ ? Vote::Answer::yes : Vote::Answer::no);
  phase_ = Phase::voting;
}

void Team::announce(Vote::Answer answer) {
  for (int rank = 0; rank < static_cast<int>(ids_.size()); ++rank) {
    if (rank == rank_) continue;
    const std::uint64_t ticket =
        driver_.send(peers_[rank], {ids_[rank], rank_, answer, signature_});
    if (answer != Vote::Answer::never_again) members_[rank].ticket = ticket;
  }
}

void Team::count_votes() {
  bool have_all_voted = true;
  bool is_unanimous = has_said_yes_;
  bool have_all_been_told = true;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) continue;
    const Member& member = members_[rank];
    if (member.votes.empty()) {
      have_all_voted = false;
      continue;
    }
    const Vote& vote = member.votes.front();
    const bool has_deserted = vote.answer == Vote::Answer::never_again;
    if (has_deserted || !are_equal(vote.signature, signature_)) {
      dissenter_ = rank;
      return close_round(has_deserted ? Phase::deserted : Phase::differs);
    }
    is_unanimous &= vote.answer == Vote::Answer::yes;
    have_all_been_told &= driver_.messages().has_sent(peers_[rank], member.ticket);
  }
  // A vote that is still here would wait behind the very call that needs it.
  if (!have_all_voted || (is_unanimous && !have_all_been_told)) return;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) members_[rank].votes.pop_front();
  }
  // Part of the call may have been done already, so no schedule can take it over.
  if (!is_unanimous) return close_round(is_first_round_ ? Phase::declined : Phase::deserted);
  record_ = driver_.engine().record_for(peers_, rank_);
  phase_ = Phase::running;
}

void Team::close_round(Phase outcome) {
  phase_ = outcome;
  offload_.reset();
  driver_.release_engine(*this);
}

bool Team::take_turn() {
  if (phase_ == Phase::voting) count_votes();
  if (phase_ != Phase::running) return false;
  if (is_loan_) return true;
  if (next_call_ < calls_.size()) {
    EngineCall& call = calls_[next_call_++];
    call.communicator = record_;
    driver_.engine().start(call);
    return true;
  }
  phase_ = Phase::ended;
  if (has_withdrawn_) close_round(Phase::idle);
  return false;
}

bool Team::awaits(int rank) const {
  if (rank == rank_) return false;
  if (phase_ == Phase::deserted) return has_withdrawn(members_[rank]);
  if (phase_ != Phase::voting) return phase_ == Phase::running;
  const Member& member = members_[rank];
  return member.votes.empty() || !driver_.messages().has_sent(peers_[rank], member.ticket);
}

void Team::withdraw() {
  if (std::exchange(has_withdrawn_, true)) return;
  announce(Vote::Answer::never_again);
  if (!is_bound()) {
    close_round(Phase::idle);
  } else if (offload_ && offload_->uses_card_buffers()) {
    explaining(driver_.host(), [&] {
      spare_callers_buffers();
      return STRETTO_DONE;
    });
  }
}

void Team::spare_callers_buffers() {
  if (phase_ == Phase::voting) {
    calls_.clear();
    offload_->let_go();
    offload_->load(calls_);
  }
  await(Timeout(0), {}, [&] {  // the engine has a deadline of its own
    if (is_running()) driver_.pump();
    return !is_running();
  });
}

void Team::ask_for_loan() {
  if (phase_ != Phase::idle || has_withdrawn_) {
    reject("lend: the communicator has failed, or has a collective in flight");
  }
  signature_ = {};
  is_loan_ = is_first_round_ = true;
  open_round(true);
}

std::optional<std::uint32_t> Team::poll_loan() {
  driver_.pump();
  if (phase_ == Phase::voting && !has_said_yes_) count_votes();
  if (phase_ == Phase::voting) return std::nullopt;
  if (phase_ == Phase::running) return record_;
  const bool is_busy = phase_ == Phase::declined;
  end_loan();
  if (is_busy) reject("lend: some rank's engine is kept for another communicator's call");
  raise(ErrorCode::mismatch, "lend: rank {} has failed, or has made another call", dissenter_);
}

void Team::end_loan() {
  if (std::exchange(is_loan_, false)) close_round(Phase::idle);
}

}  // namespace stretto::detail::fpga
