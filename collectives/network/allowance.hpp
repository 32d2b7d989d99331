// Back-pressure. A rank may have only so much sent eagerly to one peer and not yet received. Beyond
// that it makes offers, so its sends wait and the receiver stores nothing.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "support/bytes.hpp"

namespace stretto::detail {

class Allowance {
 public:
  /// A shorter message counts as this long, since it too has to be stored.
  static constexpr std::size_t least_charge = 64;

  static constexpr std::size_t bytes_for(int ranks) {
    return std::clamp(64 * mib / ranks, 512 * kib, 4 * mib);
  }

  /// A receiver returns credit in batches, so a sender gets one batch on top of what is promised.
  explicit Allowance(int ranks)
      : batch_(bytes_for(ranks) / 4), limit_(bytes_for(ranks) + batch_), accounts_(ranks) {}

  /// False if the message must not be eager.
  bool charge(int peer, std::size_t bytes) {
    const std::size_t charged = accounts_[peer].charged + std::max(bytes, least_charge);
    if (charged <= limit_) accounts_[peer].charged = charged;
    return charged <= limit_;
  }
  /// For a message that was charged and then not sent.
  void refund(int peer, std::size_t bytes) { add_credit(peer, std::max(bytes, least_charge)); }
  void add_credit(int peer, std::size_t credit) {
    accounts_[peer].charged -= std::min(accounts_[peer].charged, credit);
  }

  /// For a charged message that has been received. Returns the credit to send now, or 0.
  std::size_t note_received(int peer, std::size_t bytes) {
    std::size_t& owed = accounts_[peer].owed;
    owed += std::max(bytes, least_charge);
    return owed >= batch_ ? std::exchange(owed, 0) : 0;
  }

 private:
  struct Account {
    std::size_t charged = 0;  // for what was sent, less the credit returned
    std::size_t owed = 0;     // for what was received
  };

  std::size_t batch_;
  std::size_t limit_;
  std::vector<Account> accounts_;
};

}  // namespace stretto::detail
