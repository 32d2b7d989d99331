#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>

#include "stretto/types.hpp"

namespace stretto {

namespace detail {
class Group;
struct Operation;
class NonBlocking;
class Persistent;
class Requests;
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
  friend class detail::Requests;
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

namespace detail {

/// Refers to an array of requests of any one kind.
class STRETTO_EXPORT Requests {
 public:
  /// Null for a gap in the array.
  using Getter = Request* (*)(void* array, std::size_t index);

  Requests(void* array, std::size_t count, Getter get) : array_(array), count_(count), get_(get) {}

  template <class Range, class Pointer = decltype(std::data(std::declval<Range&>()))>
    requires std::is_convertible_v<Pointer, Request*>
  Requests(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): this is no range
      : Requests(std::data(range), std::size(range),
                 [](void* array, std::size_t index) -> Request* {
                   return static_cast<Pointer>(array) + index;
                 }) {}

  void wait_for_all() const;
  /// Does not throw what the request has failed with.
  [[nodiscard]] std::optional<std::size_t> wait_for_any() const;
  [[nodiscard]] Request* at(std::size_t index) const { return get_(array_, index); }

 private:
  class Unreported;

  void* array_;
  std::size_t count_;
  Getter get_;
};

}  // namespace detail

// These two are templates so that a program's own functions of the same names are preferred.

/// Waits for each of a contiguous range of requests, and then throws the first one's failure.
template <class = void>
void wait_all(detail::Requests requests) {
  requests.wait_for_all();
}

/// Waits for one of them to finish, and gives its index or throws its failure. Each run of a
/// request is reported once, and the result is empty when all have been.
template <class = void>
std::optional<std::size_t> wait_any(detail::Requests requests) {
  const std::optional<std::size_t> index = requests.wait_for_any();
  if (index) requests.at(*index)->wait();
  return index;
}

}  // namespace stretto
