// Makes communicators through PyTorch's store.
#pragma once

#include <algorithm>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "roll_call.hpp"

namespace stretto::pytorch {

class StoreBootstrap {
 public:
  StoreBootstrap(c10d::Store& store, int rank, int size, Milliseconds timeout)
      : store_(store),
        rank_(rank),
        size_(size),
        timeout_(timeout),
        prefix_(RollCall(store, rank, size).attend(timeout)) {}

  /// For keys of this group's alone.
  [[nodiscard]] const std::string& prefix() const { return prefix_; }

  stretto_comm* connect(const stretto_options& options) {
    stretto_comm* comm = nullptr;
    const int status = stretto_bootstrap(rank_, size_, all_gather, this, &options, &comm);
    if (error_) std::rethrow_exception(error_);
    check(status);
    return comm;
  }

 private:
  static int all_gather(const void* mine, void* all, std::size_t bytes, void* context) {
    auto& self = *static_cast<StoreBootstrap*>(context);
    try {
      self.exchange(static_cast<const std::uint8_t*>(mine), static_cast<std::uint8_t*>(all), bytes);
      return 0;
    } catch (...) {
      self.error_ = std::current_exception();
      return 1;
    }
  }

  void exchange(const std::uint8_t* mine, std::uint8_t* all, std::size_t bytes) {
    ++round_;
    std::vector<std::string> keys;
    keys.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) keys.push_back(c10::str(prefix_, round_, "/", rank));
    store_.set(keys[rank_], std::vector<std::uint8_t>(mine, mine + bytes));
    try {
      store_.wait(keys, timeout_);
    } catch (const std::exception&) {  // each kind of store times out in its own way
      for (int rank = 0; rank < size_; ++rank) {
        TORCH_CHECK_WITH(DistStoreError, store_.check({keys[rank]}), "stretto: rank ", rank,
                         " did not arrive at start-up");
      }
    }
    for (const std::vector<std::uint8_t>& value : store_.multiGet(keys)) {
      TORCH_CHECK(value.size() == bytes, "stretto: a rank runs another version");
      all = std::copy(value.begin(), value.end(), all);
    }
  }

  c10d::Store& store_;
  int rank_;
  int size_;
  Milliseconds timeout_;
  std::string prefix_;
  int round_ = 0;
  std::exception_ptr error_;
};

/// Another communicator of the same ranks, with options of its own.
inline stretto_comm* connect_through(stretto_comm* comm, const stretto_options& options) {
  const auto all_gather = [](const void* mine, void* all, std::size_t bytes, void* context) {
    return stretto_all_gather(static_cast<stretto_comm*>(context), mine, all, bytes, STRETTO_U8,
                              nullptr);
  };
  stretto_comm* other = nullptr;
  check(stretto_bootstrap(stretto_rank(comm), stretto_size(comm), all_gather, comm, &options,
                          &other));
  return other;
}

}  // namespace stretto::pytorch
