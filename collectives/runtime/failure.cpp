#include "collectives/runtime/group.hpp"
#include "collectives/runtime/names.hpp"

namespace stretto::detail {
namespace {

constexpr std::size_t longest_failure_text = 1000;

}  // namespace

void Group::fail(ErrorCode code, std::string message, Tell tell) {
  if (failure_) return;
  failure_.emplace(code, message);
  has_failed_.store(true, std::memory_order_relaxed);
  fabric_->activate(*this);
  if (tell == Tell::no_one) return;
  message.resize(std::min(message.size(), longest_failure_text));
  stretto_signature signature{};
  signature.detail = static_cast<std::uint32_t>(code);
  const Operation* unfinished = collectives_.front();
  signature.call =
      unfinished != nullptr ? unfinished->collective.signature.call : history_.last() + 1;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) notify(rank, Notice::failure, signature, std::as_bytes(std::span(message)));
  }
}

void Group::abort(std::string_view reason) noexcept {
  if (!fabric_->is_usable_here()) return;
  const Lock lock = fabric_->lock();
  fail(ErrorCode::aborted, fmt::format("rank {} aborted the communicator{}{}", rank_,
                                       reason.empty() ? "" : ": ", reason));
  fabric_->settle();
}

// With no collective under way the team is left as it is, since peers may still be finishing one.
void Group::close_at_exit() {
  collectives_.close_timeline();
  if (!has_failed() && collectives_.front() == nullptr) collectives_.spare_team();
  fail(ErrorCode::aborted, "the process is exiting", Tell::no_one);
}

void Group::fail_for_loss(int rank, std::string_view context) {
  fail_as_reported();  // it says why the rank left
  const std::optional<Loss>& loss = fabric_->loss_of(members_[rank].peer);
  if (loss && loss->has_died) {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has died ({})", rank, loss->cause));
  } else if (loss && !loss->cause.empty()) {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has left or cannot be reached ({}), but {}",
                                           rank, loss->cause, context));
  } else {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has left, but {}", rank, context));
  }
}

void Group::fail_if_member_died(Clock::time_point before) {
  for (int rank = 0; rank < size() && !failure_; ++rank) {
    const std::optional<Loss>& loss = fabric_->loss_of(members_[rank].peer);
    if (loss && loss->has_died && loss->when <= before) fail_for_loss(rank, {});
  }
}

// Passed on, or a rank that has yet to hear from the first to fail might see only that this one has
// left. In a large job that would be too many messages.
void Group::fail_as_reported() {
  if (report_)
    fail(report_->code, report_->message, size() <= small_job ? Tell::everyone : Tell::no_one);
}

// Without this, the call before a faulty one would fail on whichever rank was slowest to leave it.
void Group::act_on_report() {
  if (!report_) return;
  const Operation* running = collectives_.front();
  if (running == nullptr || revoked_at_ ||
      !CallHistory::is_before(running->collective.signature.call, report_->first_failed_call) ||
      Clock::now() - report_->when > std::chrono::milliseconds(500)) {
    fail_as_reported();
  }
}

void Group::await_reason() {
  const Clock::time_point now = Clock::now();
  if (!revoked_at_) revoked_at_ = now;
  act_on_report();
  if (now - *revoked_at_ > std::chrono::seconds(2)) {
    fail(ErrorCode::aborted, "another rank has failed the communicator", Tell::no_one);
  }
}

void Group::end_operations() {
  has_ended_operations_ = true;
  collectives_.cancel();
  stepped_ = {};
  for (Mailbox& box : mailboxes_) box.clear([this](Arrival* arrival) { drop(arrival); });
  streams_.clear();
  operations_.for_each([&](Operation& operation) {
    if (operation.state != Operation::State::running) return;
    fabric_->cancel(operation.send.transfer);
    for (Transfer& chunk : operation.send.ahead) fabric_->cancel(chunk);
    fabric_->cancel(operation.receive.transfer);
    operation.pending = 0;
    if (is_local(operation.call))
      operation.site.wait_or_give_up(settings_.timeout);  // the GPU has been given it
    if (!operation.error && failure_) operation.error = std::make_exception_ptr(*failure_);
    finish(operation);
  });
}

void Group::notify(int rank, Notice notice, const stretto_signature& signature,
                   std::span<const std::byte> payload) {
  const Member& member = members_[rank];
  fabric_->notify(member.peer,
                  {member.group, rank_, static_cast<int>(notice), Channel::notice, 0, 0, signature},
                  payload);
}

void Group::read_notice(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  if (arrival.offer != nullptr) raise(ErrorCode::system, "a notice was not delivered eagerly");
  const std::span payload(static_cast<const std::byte*>(arrival.data), arrival.bytes);
  switch (static_cast<Notice>(envelope.tag)) {
    case Notice::failure:
      if (report_ && !CallHistory::is_before(envelope.signature.call, report_->first_failed_call))
        break;
      report_ = {static_cast<ErrorCode>(std::clamp<std::uint32_t>(
                     envelope.signature.detail, STRETTO_UNAVAILABLE, STRETTO_SYSTEM)),
                 {reinterpret_cast<const char*>(payload.data()), payload.size()},
                 envelope.signature.call,
                 Clock::now()};
      act_on_report();
      break;
    case Notice::query: {
      Query query{};
      if (payload.size() != sizeof query || envelope.source >= size()) break;
      std::memcpy(&query, payload.data(), sizeof query);
      if (envelope.signature.call != 0) compare_with_own(envelope.source, envelope.signature);
      stretto_signature position{};
      position.call = history_.last();
      if (query.wants_position != 0) notify(envelope.source, Notice::position, position);
      break;
    }
    case Notice::position: news_[envelope.source].position = envelope.signature.call; break;
    case Notice::departure:
      if (!news_[envelope.source].departed) news_[envelope.source].departed = Clock::now();
      break;
    case Notice::join: news_[envelope.source].joined_as = envelope.signature.detail; break;
    case Notice::proposal:
      news_[envelope.source].proposal.emplace(payload.begin(), payload.end());
      break;
  }
}

void Group::compare_with_own(int peer, const stretto_signature& theirs) {
  std::optional<stretto_signature> ours = history_.find(theirs.call);
  if (!ours && !CallHistory::is_before(history_.last(), theirs.call)) {
    ours = collectives_.find(theirs.call);
  }
  if (ours && !are_equal(is_question(theirs) ? as_question(*ours) : *ours, theirs)) {
    fail(ErrorCode::mismatch, describe_mismatch(rank_, *ours, peer, theirs));
  }
}

}  // namespace stretto::detail
