#include "collectives/health/monitor.hpp"

#include "support/codes/kinds.hpp"
#include "support/exceptions.hpp"

namespace stretto::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t longest_failure_text = 1000;

// What a rank sent before it left may still be on its way.
constexpr Clock::duration local_grace = 5ms;
constexpr Clock::duration remote_grace = 500ms;

}  // namespace

void Monitor::fail(ErrorCode code, const std::string& message, Tell tell) {
  if (failure_) return;
  failure_.emplace(code, message);
  has_failed_.store(true, std::memory_order_relaxed);
  observer_.communicator_failed();
  if (tell == Tell::no_one) return;
  stretto_signature signature{};
  signature.detail = static_cast<std::uint32_t>(code);
  signature.call = running_ != nullptr ? running_->call : history_.last() + 1;
  const std::span text = std::span(message).first(std::min(message.size(), longest_failure_text));
  for (int rank = 0; rank < members_.size(); ++rank) {
    if (rank != members_.rank()) notify(rank, Notice::failure, signature, std::as_bytes(text));
  }
}

void Monitor::abort(std::string_view reason) {
  fail(ErrorCode::aborted, fmt::format("rank {} aborted the communicator{}{}", members_.rank(),
                                       reason.empty() ? "" : ": ", reason));
  if (offspring_ != nullptr) offspring_->abort(reason);
}

void Monitor::fail_for(const std::exception_ptr& exception, ErrorCode code) {
  fail(code, fmt::format("on rank {}: {}", members_.rank(), as_error(exception).what()));
}

void Monitor::fail_for_loss(int rank, std::string_view context) {
  fail_as_peer_has();  // it says why the rank left
  const std::optional<Loss>& loss = fabric_.loss_of(members_[rank].peer);
  if (loss && loss->has_died) {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has died ({})", rank, loss->cause));
  } else if (loss && !loss->cause.empty()) {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has left or cannot be reached ({}), but {}",
                                           rank, loss->cause, context));
  } else {
    fail(ErrorCode::peer_lost, fmt::format("rank {} has left, but {}", rank, context));
  }
}

void Monitor::fail_if_member_died(Clock::time_point before) {
  for (int rank = 0; rank < members_.size() && !failure_; ++rank) {
    const std::optional<Loss>& loss = fabric_.loss_of(members_[rank].peer);
    if (loss && loss->has_died && loss->when <= before) fail_for_loss(rank, {});
  }
}

std::exception_ptr Monitor::hand_out_failure() {
  is_failure_known_elsewhere_ = true;
  return std::make_exception_ptr(failure_.value());
}

const char* Monitor::unreported_mismatch() const {
  return failure_ && failure_->code() == ErrorCode::mismatch && !is_failure_known_elsewhere_
             ? failure_->what()
             : nullptr;
}

// It is forwarded, or a rank that has yet to hear from the first to fail might see only that this
// one has left. In a large job that would be too many messages.
void Monitor::fail_as_peer_has() {
  if (!peer_failure_ || failure_) return;
  is_failure_known_elsewhere_ = true;
  fail(peer_failure_->code, peer_failure_->message,
       members_.size() <= small_job ? Tell::everyone : Tell::no_one);
}

void Monitor::set_running(const stretto_signature* call) {
  running_ = call;
  act_on_peer_failure();
}

// Without the delay, the call before a faulty one would fail on whichever rank was slowest to
// leave.
void Monitor::act_on_peer_failure() {
  if (!peer_failure_) return;
  if (running_ == nullptr || revoked_at_ ||
      !CallHistory::is_before(running_->call, peer_failure_->first_failed_call) ||
      Clock::now() - peer_failure_->when > 500ms) {
    fail_as_peer_has();
  }
}

void Monitor::set_offspring(Monitor* offspring) {
  offspring_ = offspring;
  fail_offspring_if_due();
}

void Monitor::fail_offspring_if_due() {
  if (offspring_ != nullptr && peer_failure_ &&
      !CallHistory::is_before(history_.last(), peer_failure_->first_failed_call)) {
    offspring_->fail(peer_failure_->code, peer_failure_->message);
  }
}

void Monitor::await_reason() {
  const Clock::time_point now = Clock::now();
  if (!revoked_at_) revoked_at_ = now;
  act_on_peer_failure();
  if (now - *revoked_at_ > 2s)
    fail(ErrorCode::aborted, "another rank has failed the communicator", Tell::no_one);
}

void Monitor::compare_call(int rank, const stretto_signature& theirs) {
  std::optional<stretto_signature> ours;
  if (const auto entry = history_.find(theirs.call)) {
    ours = entry->signature;
  } else if (running_ != nullptr && running_->call == theirs.call) {
    ours = *running_;
  }
  if (!ours) return;
  stretto_signature expected = is_question(theirs) ? as_question(*ours) : *ours;
  // A message of a _v form gives the length of its own block.
  if (kind_of(theirs.kind).has(Kind::variable)) expected.count = theirs.count;
  if (!are_equal(expected, theirs))
    fail(ErrorCode::mismatch, describe_mismatch(members_.rank(), *ours, rank, theirs));
}

void Monitor::compare_older_history(int rank, std::uint64_t stamp) {
  const auto ours = history_.find(CallHistory::call_of(stamp));
  if (!ours || ours->stamp == stamp || failure_) return;
  fail(ErrorCode::mismatch, observer_.find_mismatch_with(rank).value_or(
                                describe_earlier_mismatch(ours->signature, members_.rank(), rank)));
}

void Monitor::bid_farewell() {
  const int self = members_.rank();
  const int size = members_.size();
  const auto last = history_.find(history_.last());
  const Farewell own{history_.stamp(), last ? last->signature : stretto_signature{}, self};
  int neighbours = 0;
  for (const int rank : {self - 1, self + 1}) {
    // In a large job, connecting to a rank that may have gone costs more than the check is worth.
    if (rank < 0 || rank == size ||
        (!fabric_.is_local(members_[rank].peer) && fabric_.size() > small_job))
      continue;
    notify(rank, Notice::farewell, {}, std::as_bytes(std::span(&own, 1)));
    ++neighbours;
  }
  fabric_.await_farewells(members_[self].group, own, neighbours);
  has_bid_farewell_ = true;
  for (const Farewell& theirs : farewells_) fabric_.compare_farewell(members_[self].group, theirs);
}

void Monitor::notify(int rank, Notice notice, const stretto_signature& signature,
                     std::span<const std::byte> payload) {
  fabric_.notify(members_[rank].peer,
                 {.group = members_[rank].group,
                  .source = members_.rank(),
                  .tag = static_cast<int>(notice),
                  .channel = Channel::notice,
                  .signature = signature},
                 payload);
}

void Monitor::query(const stretto_signature& call, std::span<const int> ranks,
                    bool wants_position) {
  for (const int rank : ranks) {
    if (rank == members_.rank() || fabric_.has_unsent_notices(members_[rank].peer)) continue;
    const Query question{members_[members_.rank()].group, rank,
                         static_cast<std::uint32_t>(wants_position)};
    notify(rank, Notice::query, call, std::as_bytes(std::span(&question, 1)));
  }
}

void Monitor::read_notice(const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  if (arrival.offer != nullptr) raise(ErrorCode::system, "a notice was not delivered eagerly");
  const std::span payload(static_cast<const std::byte*>(arrival.data), arrival.bytes);
  switch (static_cast<Notice>(envelope.tag)) {
    case Notice::failure:
      if (peer_failure_ &&
          !CallHistory::is_before(envelope.signature.call, peer_failure_->first_failed_call)) {
        break;
      }
      peer_failure_ = {static_cast<ErrorCode>(std::clamp<std::uint32_t>(
                           envelope.signature.detail, STRETTO_UNAVAILABLE, STRETTO_SYSTEM)),
                       {reinterpret_cast<const char*>(payload.data()), payload.size()},
                       envelope.signature.call,
                       Clock::now()};
      act_on_peer_failure();
      fail_offspring_if_due();
      break;
    case Notice::query: {
      Query query{};
      if (payload.size() != sizeof query || envelope.source >= members_.size()) break;
      std::memcpy(&query, payload.data(), sizeof query);
      compare_call(envelope.source, envelope.signature);
      stretto_signature position{};
      position.call = history_.last();
      if (query.wants_position != 0) notify(envelope.source, Notice::position, position);
      break;
    }
    case Notice::position: heard_[envelope.source].position = envelope.signature.call; break;
    case Notice::departure:
      if (auto& departed = heard_[envelope.source].departed; !departed) departed = Clock::now();
      break;
    case Notice::farewell:
      if (payload.size() != sizeof(Farewell)) break;
      std::memcpy(&farewells_.emplace_back(), payload.data(), sizeof(Farewell));
      if (has_bid_farewell_) fabric_.compare_farewell(envelope.group, farewells_.back());
      break;
    case Notice::join: heard_[envelope.source].joined_as = envelope.signature.detail; break;
    case Notice::proposal:
      heard_[envelope.source].proposal.emplace(payload.begin(), payload.end());
      break;
  }
}

bool Monitor::is_gone(int rank, Clock::time_point now) const {
  const int peer = members_[rank].peer;
  const Clock::time_point before = now - (fabric_.is_local(peer) ? local_grace : remote_grace);
  if (const std::optional<Loss>& loss = fabric_.loss_of(peer)) return loss->when <= before;
  const auto heard = heard_.find(rank);
  return heard != heard_.end() && heard->second.departed.value_or(now) <= before;
}

}  // namespace stretto::detail
