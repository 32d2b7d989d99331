#pragma once

#include <functional>
#include <memory>

#include "stretto/types.hpp"

namespace stretto {

namespace detail {
class Group;
struct Operation;
class NonBlocking;
class Persistent;
}  // namespace detail

/// An operation in flight. Destroying an unfinished one waits for it, because its buffers are
/// still in use; during stack unwinding it aborts the communicator instead.
class [[nodiscard]] STRETTO_EXPORT Request {
 public:
  /// A finished request.
  Request() = default;
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  /// Makes progress without waiting. True once finished; throws if the operation failed.
  bool test();

  /// Throws if the operation failed. The status describes a received message.
  Status wait();

  /// Runs `continuation` once when the operation succeeds: now if it already has, or else inside a
  /// later call to the library, before test or wait report it. What it throws, they throw.
  Request& then(std::function<void()> continuation) &;
  Request then(std::function<void()> continuation) && {
    return std::move(then(std::move(continuation)));
  }

 private:
  friend class detail::NonBlocking;
  friend class detail::Persistent;
  friend class PersistentRequest;
  Request(std::shared_ptr<detail::Group> group, detail::Operation* operation) noexcept;

  std::shared_ptr<detail::Group> group_;
  detail::Operation* operation_ = nullptr;
};

/// An operation that is checked once and run many times on the same buffers.
class [[nodiscard]] STRETTO_EXPORT PersistentRequest : public Request {
 public:
  PersistentRequest() = default;

  /// The last run must have finished. A collective takes its place in the call order here.
  PersistentRequest& start();

 private:
  friend class detail::Persistent;
  explicit PersistentRequest(Request request) noexcept : Request(std::move(request)) {}
};

}  // namespace stretto
