#include "bindings/nccl/rank.hpp"

#include "bindings/nccl/errors.hpp"
#include "support/exceptions.hpp"

namespace stretto::nccl {

void Rank::start(const Connect& connect) noexcept {
  const auto open = [&] {
    venue_.emplace().invitation.opens_late = 1;
    invitations_.resize(size());
    check(stretto_all_gather(host(), &venue_->invitation, invitations_.data(), 1,
                             STRETTO_BYTES(sizeof(Invitation)), nullptr));
    stretto_comm* enqueuing = nullptr;
    check(stretto_enqueuing(host(), device_, &enqueuing));
    enqueuing_.reset(enqueuing);
  };
  std::string reason = "ncclCommAbort";
  const bool has_succeeded = start_up_.run([&] {
    try {
      host_ = connect(start_up_);
      if (host_ != nullptr) start_up_.use(host(), open);
    } catch (...) {
      reason = detail::as_error(std::current_exception()).what();
      throw;
    }
  });
  if (has_succeeded) return;
  for (const Comm* made : {&host_, &enqueuing_}) stretto_abort(made->get(), reason.c_str());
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

void Rank::adopt(const std::shared_ptr<Rank>& child) {
  const std::scoped_lock lock(mutex_);
  if (is_aborted_) raise(ErrorCode::aborted, "the parent communicator has been aborted");
  std::erase_if(children_, [](const auto& known) { return known.expired(); });
  children_.push_back(child);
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
  if (start_up_.abort()) return;
  is_revoked_ = true;
  // PyTorch aborts whatever a script has not destroyed at its end. A rank whose calls are over
  // must then only leave, or its peers' last calls would fail.
  check(stretto_abandon(enqueuing_.get()));
  std::unique_lock lock(mutex_);
  is_aborted_ = true;
  const std::vector<std::weak_ptr<Rank>> children = std::exchange(children_, {});
  lock.unlock();
  for (const std::weak_ptr<Rank>& known : children) {
    if (const std::shared_ptr<Rank> child = known.lock()) child->start_up_.abort();
  }
}

}  // namespace stretto::nccl
