#include "bindings/nccl/rank.hpp"

#include "bindings/nccl/errors.hpp"
#include "support/exceptions.hpp"

namespace stretto::nccl {

void Rank::set(State state) {
  state_ = state;
  state_.notify_all();
}

void Rank::start_up(const Connect& connect) noexcept {
  try {
    host_ = connect(is_aborted_);
    if (host_ != nullptr) {
      venue_.emplace().invitation.opens_late = 1;
      invitations_.resize(size());
      check(stretto_all_gather(host_.get(), &venue_->invitation, invitations_.data(), 1,
                               STRETTO_BYTES(sizeof(Invitation)), nullptr));
      stretto_comm* enqueuing = nullptr;
      check(stretto_enqueuing(host_.get(), device_, &enqueuing));
      enqueuing_.reset(enqueuing);
    }
    set(State::ready);
  } catch (...) {
    start_up_failure_ = std::current_exception();
    stretto_abort(host_.get(), detail::as_error(start_up_failure_).what());
    set(State::failed);
  }
}

void Rank::await_start_up() const {
  state_.wait(State::starting);
  const State state = state_;
  if (state == State::failed) std::rethrow_exception(start_up_failure_);
  if (state != State::ready) throw Refusal("the communicator is made only when its group ends");
}

void Rank::check_not_revoked() const {
  if (is_revoked_) throw Refusal("the communicator has been revoked or aborted");
}

Comm Rank::on(void* stream) const {
  check_not_revoked();
  stretto_comm* view = nullptr;
  check(stretto_on_device_stream(enqueuing_.get(), stream, &view));
  return Comm(view);
}

void Rank::use_host(const std::function<void(stretto_comm*)>& step) {
  ++host_users_;
  const std::unique_ptr<Rank, void (*)(Rank*)> leave(this, [](Rank* rank) { --rank->host_users_; });
  if (is_aborted_) raise(ErrorCode::aborted, "the parent communicator has been aborted");
  step(host_.get());
}

void Rank::check_health() const {
  if (!is_revoked_) check(stretto_check(enqueuing_.get()));
}

void Rank::finish() const {
  check_not_revoked();
  check(stretto_finish(enqueuing_.get()));
}

void Rank::revoke(const char* reason) {
  is_revoked_ = true;
  stretto_abort(enqueuing_.get(), reason);
}

void Rank::abort() {
  is_aborted_ = true;
  state_.wait(State::starting);
  if (state_ != State::ready) return;
  if (host_users_ > 0) stretto_abort(host_.get(), "ncclCommAbort");
  is_revoked_ = true;
  // PyTorch aborts whatever a script has not destroyed at its end. A rank whose calls are over
  // must then only leave, or its peers' last calls would fail.
  check(stretto_abandon(enqueuing_.get()));
}

}  // namespace stretto::nccl
