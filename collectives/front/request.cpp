#include "stretto/request.hpp"

#include <utility>

#include "collectives/communicator/group.hpp"

namespace stretto {

Request::Request(std::shared_ptr<detail::Group> group, detail::Operation* operation) noexcept
    : group_(std::move(group)), operation_(operation) {}

Request::Request(Request&& other) noexcept
    : group_(std::move(other.group_)), operation_(std::exchange(other.operation_, nullptr)) {}

Request& Request::operator=(Request&& other) noexcept {
  Request old(std::move(other));
  std::swap(group_, old.group_);
  std::swap(operation_, old.operation_);
  return *this;
}

Request::~Request() {
  if (operation_ != nullptr) group_->lifecycle().destroy(*operation_);
}

// The group is held for the call, since a continuation may destroy this request.

bool Request::test() {
  if (operation_ == nullptr || operation_->has_succeeded()) return true;
  group_->check_process();
  return std::shared_ptr(group_)->lifecycle().test(*operation_);
}

Status Request::wait() {
  if (operation_ == nullptr) return {};
  if (operation_->has_succeeded()) return operation_->status;
  group_->check_process();
  return std::shared_ptr(group_)->lifecycle().wait(*operation_);
}

Request& Request::then(std::function<void()> continuation) & {
  if (!continuation) detail::reject("then: the continuation is empty");
  if (operation_ == nullptr) {
    continuation();
  } else {
    group_->check_process();
    group_->lifecycle().then(*operation_, std::move(continuation), group_);
  }
  return *this;
}

PersistentRequest& PersistentRequest::start() {
  if (operation_ == nullptr) detail::reject("start: the request is empty");
  group_->check_process();
  if (operation_->state.load(std::memory_order_acquire) != detail::Operation::State::finished)
    detail::reject("start: the request's last run has not finished");
  group_->lifecycle().start(*operation_);
  return *this;
}

}  // namespace stretto
