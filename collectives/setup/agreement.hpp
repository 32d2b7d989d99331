#pragma once

#include <array>
#include <exception>
#include <utility>
#include <vector>

#include "collectives/setup/settings.hpp"
#include "stretto/communicator.hpp"
#include "stretto/transport.h"

namespace stretto::detail {

/// A bootstrap on which a failure of one rank becomes a failure of all, with its reason.
///
/// Every exchange starts with one of statuses. A rank that has failed joins the next such exchange,
/// wherever the others have got to, so no step needs a failure path of its own.
class Agreement {
 public:
  /// The bootstrap must outlive it.
  explicit Agreement(const Bootstrap& bootstrap);
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;

  [[nodiscard]] int rank() const { return bootstrap_.rank; }
  [[nodiscard]] int size() const { return bootstrap_.size; }
  [[nodiscard]] const stretto_roster& roster() const { return roster_; }

  /// Puts these settings in the roster, for the transports.
  void show(Order order, const Timeout& timeout) {
    roster_.any_order = static_cast<int>(order == Order::any);
    roster_.timeout_seconds = timeout.seconds().count();
  }

  /// Runs `step` on all ranks. If it throws on one, this throws on all.
  template <class Step>
  void together(Step step) {
    std::exception_ptr own;
    try {
      step();
    } catch (...) {
      own = std::current_exception();
    }
    if (!failure_) compare_statuses(own);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  /// For use within `together`.
  template <class T>
  std::vector<T> all_gather(const T& mine) {
    std::vector<T> all(size());
    if (!exchange(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)))) {
      std::rethrow_exception(failure_);
    }
    return all;
  }

  /// The first thing that ranks exchange, so its layout is the same in every version.
  struct Status {
    std::array<char, 20> version;  // empty if the rank has not answered
    std::int32_t rank;
    std::int32_t size;
    std::int32_t code;
  };

 private:
  void gather(std::span<const std::byte> mine, std::span<std::byte> all) const;
  bool exchange(std::span<const std::byte> mine, std::span<std::byte> all) noexcept;
  void compare_statuses(std::exception_ptr own) noexcept;

  const Bootstrap& bootstrap_;
  stretto_roster roster_;
  std::vector<Status> statuses_;
  std::exception_ptr failure_;  // known to all ranks
};

}  // namespace stretto::detail
