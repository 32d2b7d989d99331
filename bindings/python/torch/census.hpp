// Finds out whether a group may start to enqueue its calls. That takes a GPU on every rank, and a
// rank with CPU tensors takes no part in finding out. So the ranks with GPU tensors sign a list in
// the store, make the call in the form that waits, and then see who has signed.
#pragma once

#include "roll_call.hpp"

namespace stretto::pytorch {

class Census {
 public:
  Census(c10::intrusive_ptr<c10d::Store> store, std::string prefix, int rank, int size)
      : store_(std::move(store)), prefix_(std::move(prefix)), rank_(rank), size_(size) {}

  /// `call` is a number that the ranks share.
  void sign(std::uint64_t call) const {
    store_->set(c10::str(prefix_, call, "/", rank_), std::string("GPU"));
  }

  /// Whether all have signed. The first rank that knows, or loses patience, answers for all.
  [[nodiscard]] bool is_unanimous(std::uint64_t call) const try {
    std::vector<std::string> keys;
    keys.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) keys.push_back(c10::str(prefix_, call, "/", rank));
    const Deadline deadline(std::chrono::seconds(1));
    bool have_signed = store_->check(keys);
    while (!have_signed && deadline.pause()) have_signed = store_->check(keys);
    const std::string yes = "yes";
    return store_->compareSet(c10::str(prefix_, call), "", have_signed ? yes : "no") == yes;
  } catch (const c10::DistError&) {
    return false;  // the store has ended with a rank that did not sign
  }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
  std::string prefix_;
  int rank_;
  int size_;
};

}  // namespace stretto::pytorch
