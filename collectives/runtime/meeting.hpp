#pragma once

#include <exception>
#include <utility>
#include <vector>

#include "collectives/runtime/settings.hpp"
#include "stretto/communicator.hpp"
#include "stretto/transport.h"

namespace stretto::detail {

/// A bootstrap on which a failure of one rank becomes a failure of all, with its reason.
///
/// Every exchange starts with one of statuses. A rank that has failed joins the next such exchange,
/// wherever the others have got to, so no step needs a failure path of its own.
class Meeting {
 public:
  explicit Meeting(Bootstrap bootstrap);
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;

  [[nodiscard]] int rank() const { return bootstrap_.rank; }
  [[nodiscard]] int size() const { return bootstrap_.size; }
  [[nodiscard]] const stretto_roster& roster() const { return roster_; }

  /// Shows them to the transports.
  void adopt(const Settings& settings) {
    roster_.any_order = static_cast<int>(settings.order == Order::any);
    roster_.timeout_seconds = settings.timeout.count();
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

 private:
  bool exchange(std::span<const std::byte> mine, std::span<std::byte> all) noexcept;
  void compare_statuses(const std::exception_ptr& own) noexcept;

  Bootstrap bootstrap_;
  stretto_roster roster_;
  std::exception_ptr failure_;  // known to all ranks
};

}  // namespace stretto::detail
