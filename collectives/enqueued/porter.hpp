// The host thread of a DeviceCommunicator. It lets a stream that waits go on once the peers have
// done their part, and with the method `host` it carries the pieces.
//
// It never calls the GPU runtime: a thread that loads a kernel or frees memory holds the runtime's
// locks until the streams have drained, and they may be waiting for the porter.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "collectives/enqueued/courier.hpp"
#include "collectives/enqueued/itinerary.hpp"
#include "collectives/enqueued/sentry.hpp"

namespace stretto::detail::enqueued {

class Porter {
 public:
  /// The group's messages are for the porter alone.
  Porter(Group& group, const Windows& windows, Sentry& sentry);
  Porter(const Porter&) = delete;
  Porter& operator=(const Porter&) = delete;
  ~Porter();

  /// The doorbell may ring until so many calls have finished. For a graph's, which has no number,
  /// it may ring at any time.
  void expect(std::optional<std::uint32_t> calls);
  /// With `host`: the ticket with which a stream rings for this round. A graph's stays valid.
  std::uint32_t book(const Leg& leg, bool is_in_graph);

 private:
  struct Appointment {
    Leg leg;
    bool is_in_graph;
  };

  void run();
  /// With the lock.
  bool may_be_rung();
  void answer(std::uint32_t ticket);
  void keep_appointment(std::uint32_t ticket);
  void carry(const Leg& leg);
  bool await_courier(const stretto_signature& call);

  int rank_;
  const Windows& windows_;
  Panel& panel_;
  Sentry& sentry_;

  std::mutex mutex_;
  std::condition_variable bell_;
  std::optional<std::uint32_t> expected_calls_;
  bool has_graphs_ = false;
  std::unordered_map<std::uint32_t, Appointment> appointments_;
  std::uint32_t last_ticket_ = 0;
  std::atomic<bool> is_stopping_ = false;

  Courier courier_;
  std::vector<stretto_signature> signatures_;  // that its messages use
  std::thread thread_;
};

}  // namespace stretto::detail::enqueued
