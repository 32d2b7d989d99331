// The host thread of a DeviceCommunicator. It meets the peers on behalf of a stream that waits, and
// carries failures between the kernels and the other ranks.
//
// It never calls the GPU runtime: a thread that loads a kernel or frees memory holds the runtime's
// locks until the streams have drained, and they may be waiting for the porter.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "collectives/communicator/group.hpp"
#include "collectives/enqueued/courier.hpp"
#include "collectives/enqueued/itinerary.hpp"
#include "collectives/enqueued/windows.hpp"

namespace stretto::detail::enqueued {

inline constexpr std::string_view abandonment = "it gave up calls that had not ended";

class Porter {
 public:
  /// The group is for the porter alone.
  Porter(Group& group, const Windows& windows);
  Porter(const Porter&) = delete;
  Porter& operator=(const Porter&) = delete;
  ~Porter();

  // Any thread may call these.

  /// The ticket with which a stream rings for this round. A graph's stays valid.
  std::uint32_t expect(const Leg& leg, bool is_in_graph);
  void set_timeout(Clock::duration timeout);
  [[nodiscard]] Clock::duration timeout() const { return timeout_.load(); }
  [[nodiscard]] bool has_failed() const { return group_.monitor().has_failed(); }
  /// Throws the communicator's failure, if it has one.
  void check();
  void abort(std::string_view reason) noexcept;
  /// Aborts if a round waits, now or later.
  void abandon() noexcept;
  void fail_for(const std::exception_ptr& exception);

 private:
  struct Appointment {
    Leg leg;
    bool is_in_graph;
  };

  void run();
  void rest(Clock::duration idle);
  void answer(std::uint32_t ticket);
  void meet(const Leg& leg);
  void let_last_rank_go_first();
  /// False if the communicator fails.
  bool await_all(const stretto_signature& call);
  void listen();
  void read_report();
  [[nodiscard]] bool is_gone(int rank) const;
  void fail(ErrorCode code, const std::string& message);
  [[nodiscard]] std::string describe_wait(const stretto_signature& call, int peer) const;
  void warn(const stretto_signature& call, int peer) const;
  void fail_for_loss(const stretto_signature& call, int peer);
  void fail_for_timeout(const stretto_signature& call, int peer);
  void fail_for_mismatch(const stretto_signature& ours, int peer, stretto_signature theirs);
  void release_kernels();

  int rank_;
  Group& group_;
  const Windows& windows_;
  Panel& panel_;
  std::atomic<Clock::duration> timeout_;
  bool may_spin_;

  std::mutex mutex_;
  std::condition_variable bell_;
  std::unordered_map<std::uint32_t, Appointment> appointments_;
  std::uint32_t last_ticket_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> is_abandoned_ = false;

  Courier courier_;
  std::vector<stretto_signature> signatures_;  // that its messages use
  std::thread thread_;
};

}  // namespace stretto::detail::enqueued
