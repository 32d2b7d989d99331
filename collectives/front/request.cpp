#include "stretto/request.hpp"

#include <utility>

#include "collectives/runtime/group.hpp"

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
  if (operation_ != nullptr) group_->destroy(*operation_);
}

// The group is held for the call, since a continuation may destroy this request.

bool Request::test() { return operation_ == nullptr || std::shared_ptr(group_)->test(*operation_); }

Status Request::wait() {
  return operation_ == nullptr ? Status{} : std::shared_ptr(group_)->wait(*operation_);
}

Request& Request::then(std::function<void()> continuation) & {
  if (!continuation) detail::reject("then: the continuation is empty");
  if (operation_ == nullptr) {
    continuation();
  } else {
    group_->then(*operation_, std::move(continuation));
  }
  return *this;
}

PersistentRequest& PersistentRequest::start() {
  if (operation_ == nullptr) detail::reject("start: the request is empty");
  group_->restart(*operation_);
  return *this;
}

}  // namespace stretto
