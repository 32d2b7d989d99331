#pragma once

#include <memory_resource>
#include <optional>
#include <unordered_map>
#include <vector>

#include "support/bytes.hpp"
#include "support/intrusive.hpp"
#include "support/system.hpp"
#include "transports/packets/network.hpp"

namespace stretto::detail {

/// Numbers the frames to each peer, and keeps a copy of those that the network cannot take at once.
/// So it never holds on to a caller's memory.
///
/// A send whose frame is queued completes when the network has taken that, since the frame may need
/// this rank's help until then. But once a peer's queue has stopped moving, its sends complete
/// without waiting: an eager message must not depend on its receiver.
class Outbox {
 public:
  /// `delivery_patience` is how long a silent peer is given to take much data.
  Outbox(Network& network, const stretto_host& host, const stretto_roster& roster,
         Clock::duration delivery_patience)
      : network_(network),
        host_(host),
        rank_(roster.rank),
        delivery_patience_(delivery_patience),
        peers_(roster.size) {}

  /// Returns what a table's `send` does, or STRETTO_STALLED if the frame can never arrive.
  stretto_result post(int peer, Frame frame, const void* payload = nullptr, std::size_t bytes = 0,
                      void* transfer = nullptr);
  /// Frees the frames that have gone, and completes their sends. True if anything changed.
  bool advance();
  /// The send will not be completed, though its frame still goes. False if it is not one of these.
  bool forget(void* transfer);
  /// Refuses further frames to the peer.
  void close(int peer) { peers_[peer].is_closed = true; }

  [[nodiscard]] bool has_posted_to(int peer) const { return peers_[peer].posted != 0; }
  [[nodiscard]] std::size_t queued_for(int peer) const { return peers_[peer].queued; }

  /// Until when a rank that is leaving should wait for the peer to take what it was sent.
  [[nodiscard]] Clock::time_point delivery_deadline(int peer) const {
    return peers_[peer].delivery_deadline;
  }
  void note_frame_from(int peer) {
    if (peers_[peer].queued == 0) peers_[peer].delivery_deadline = {};
  }

  /// Calls `abandon(handle)` for every frame that the network has, whose memory is then never
  /// freed.
  template <class Abandon>
  void abandon_requests(Abandon abandon) {
    for (Peer& peer : peers_) {
      for (; peer.started != 0; --peer.started) {
        Copy* copy = peer.queue.pop();
        if (network_.test(copy->handle) != Network::Outcome::pending) continue;
        copy->memory.leak();
        abandon(copy->handle);
      }
    }
  }

 private:
  struct Copy {
    Copy* next = nullptr;
    Network::Handle handle = 0;
    std::size_t payload_bytes = 0;
    void* transfer = nullptr;  // a send that has yet to be completed
    Scratch memory;
  };

  struct Peer {
    Queue<Copy> queue;
    std::size_t queued = 0;
    std::optional<Clock::time_point> still_since;
    std::size_t started = 0;    // those at the front, which the network has been given
    Copy* unstarted = nullptr;  // the first of the rest
    bool is_ready = false;
    bool is_stuck = false;
    bool is_closed = false;
    std::uint64_t posted = 0;
    std::size_t recent_bytes = 0;  // since the deadline was last set
    Clock::time_point delivery_deadline;
  };

  bool is_ready(int rank);
  /// Gives the network the first `count` frames of the queue, if it is ready for them.
  void start_frames(int rank, std::size_t count);
  void drop_oldest(Peer& peer);
  bool advance(int rank, Clock::time_point now);
  void complete(Copy& copy);

  Network& network_;
  const stretto_host& host_;
  int rank_;
  Clock::duration delivery_patience_;
  std::vector<Peer> peers_;
  std::vector<int> busy_;  // the peers with a queue
  Pool<Copy> copies_;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::unordered_map<void*, Copy*> by_transfer_{&nodes_};
};

}  // namespace stretto::detail
